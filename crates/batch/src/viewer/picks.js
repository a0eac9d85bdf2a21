
// Picks. The browser keeps one key for each, named after the picture, so tabs do not undo each other's.

class Picks {
  static PREFIX = "animaflow-pick-";
  #keys = new Set();

  constructor() {
    this.load();
  }

  load() {
    this.#withStorage((storage) => (this.#keys = new Set(Object.keys(storage))));
  }

  has(picture) {
    return this.#keys.has(Picks.PREFIX + picture.id);
  }

  // False if the browser will not keep it.
  set(picture, isPicked) {
    const key = Picks.PREFIX + picture.id;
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
