
// Search. Every term must hold: a word or a "phrase" in any setting, or name:value in one. A minus turns a term round.

const TERM = /(-?)(?:([a-z][a-z_-]*)[:=](?=\S))?(?:"([^"]*)"?|(\S+))/g;

// Pictures name their settings by number, so each distinct one is looked at once for a term.
function searcher(settings, pictures) {
  const names = new Set(["file", ...settings.map(([name]) => name)]);
  let lowered;
  const testFor = ([whole, minus, written, phrase, word]) => {
    const name = names.has(written?.replaceAll("_", "-")) ? written.replaceAll("_", "-") : undefined;
    // A weight, as in (red:1.2), is only text.
    const text = written && !name ? whole.slice(minus.length).replaceAll('"', "") : (phrase ?? word);
    const isNumber = (value) => /^-?\d*\.?\d+$/.test(value);
    // Seeds are too long for JavaScript's numbers.
    const equals = (value) => value === text || (value.length < 16 && Number(value) === Number(text));
    const holds = (value) => (name && isNumber(text) && isNumber(value) ? equals(value) : value.includes(text));
    const hits = settings.map(([each], number) => (!name || each === name) && holds(lowered[number]));
    const inFile = (picture) => (!name || name === "file") && picture.file.toLowerCase().includes(text);
    return (picture) => (picture.settings.some((number) => hits[number]) || inFile(picture)) !== (minus === "-");
  };
  return (query) => {
    if (query.trim() === "") return pictures;
    lowered ??= settings.map(([, value]) => value.toLowerCase());
    const tests = [...query.toLowerCase().matchAll(TERM)].map(testFor);
    return pictures.filter((picture) => tests.every((test) => test(picture)));
  };
}
