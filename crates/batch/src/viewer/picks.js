
// Picks. The browser keeps one key for each, named after the picture's contents, so tabs do not undo each other's.

class Picks {
  static PREFIX = "animaflow-pick-";
  #keys = new Set();

  constructor(pictures) {
    this.load();
    // 0.2.0 named a pick after the picture's id.
    for (const picture of pictures.filter(({ id }) => this.has({ contents: id }))) {
      this.set(picture, true);
      this.set({ contents: picture.id }, false);
    }
  }

  load() {
    this.#withStorage((storage) => (this.#keys = new Set(Object.keys(storage))));
  }

  has(picture) {
    return this.#keys.has(Picks.PREFIX + picture.contents);
  }

  // False if the browser will not keep it.
  set(picture, isPicked) {
    const key = Picks.PREFIX + picture.contents;
    this.#keys[isPicked ? "add" : "delete"](key);
    return this.#withStorage((storage) => (isPicked ? storage.setItem(key, "") : storage.removeItem(key)));
  }

  #withStorage(use) {
    try {
      use(localStorage);
      return true;
    } catch {
      return false;
    }
  }
}
