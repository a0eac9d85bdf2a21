
// Search. Every term must hold: a word or a "phrase" in the prompt, or name:value in a setting. A minus turns a term round.

const TERM = /(-?)(?:([a-z][\w-]*)[:=](?=\S))?(?:"([^"]*)"?|(\S+))/g;

// Phones type curly quotes.
const plain = (text) => text.toLowerCase().replace(/[“”„＂]/g, '"').replace(/[‘’]/g, "'");

// Pictures name their settings by number, so each distinct one is looked at once for a term.
class Search {
  #lowered;

  constructor(settings, pictures) {
    Object.assign(this, { settings, pictures, names: new Set(["file", ...settings.map(([name]) => name)]) });
  }

  find(query) {
    const tests = this.#terms(query).map((term) => this.#test(term));
    return tests.length > 0 ? this.pictures.filter((picture) => tests.every((test) => test(picture))) : this.pictures;
  }

  // For a query that finds nothing: where its words do stand, or else how to ask.
  hint(query) {
    const words = this.#terms(query).filter((term) => !term.name && !term.isNegated && !this.pictures.some(this.#test(term)));
    const elsewhere = words.flatMap(({ text }) => {
      const names = [...this.names].filter((name) => name !== "other" && this.pictures.some(this.#test({ name, text })));
      return names.slice(0, 3).map((name) => `${name}:${text.includes(" ") ? `"${text}"` : text}`);
    });
    const advice = elsewhere.length > 0 ? `Try ${elsewhere.join(" or ")}` : "name:value searches a setting, as in seed:1";
    return `Nothing matches. Words search the prompts. ${advice}`;
  }

  #terms(query) {
    const known = (written) => [written?.replaceAll("_", "-")].find((name) => this.names.has(name));
    const joined = plain(query).replace(/([a-z][\w-]*)\s*[:=]\s*/g, (whole, name) => (known(name) ? `${name}:` : whole));
    return [...joined.matchAll(TERM)].map(([whole, minus, written, phrase, word]) => {
      // A weight, as in red:1.2, is only text.
      const text = written && !known(written) ? whole.slice(minus.length).replaceAll('"', "") : (phrase ?? word);
      return { name: known(written), text, isNegated: minus === "-" };
    });
  }

  #test({ name, text, isNegated = false }) {
    this.#lowered ??= this.settings.map(([, value]) => plain(value));
    const isNumber = (value) => /^-?\d*\.?\d+$/.test(value);
    // Seeds are too long for JavaScript's numbers.
    const equals = (value) => value === text || (value.length < 16 && Number(value) === Number(text));
    const holds = (value) => (name && isNumber(text) && isNumber(value) ? equals(value) : value.includes(text));
    const hits = this.settings.map(([each], number) => each === (name ?? "prompt") && holds(this.#lowered[number]));
    // A picture without a prompt goes by its file's name.
    const goesByFile = (picture) => (name ? name === "file" : !picture.settings.some((number) => this.settings[number][0] === "prompt"));
    const inFile = (picture) => goesByFile(picture) && plain(picture.file).includes(text);
    return (picture) => (picture.settings.some((number) => hits[number]) || inFile(picture)) !== isNegated;
  }
}
