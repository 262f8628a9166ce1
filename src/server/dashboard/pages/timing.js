// Spaces out work, and stops it while nobody can see the page, so that a forgotten tab costs the agent nothing.

/**
 * Resolves after so many milliseconds, or at once when the signal aborts.
 * @param {number} time
 * @param {AbortSignal} signal
 * @returns {Promise<void>}
 */
export function sleep(time, signal) {
  return new Promise((resolve) => {
    const wake = () => {
      clearTimeout(timer);
      signal.removeEventListener("abort", wake);
      resolve();
    };
    const timer = setTimeout(wake, time);
    signal.addEventListener("abort", wake);
  });
}

/**
 * Returns a function that runs `work` at once, or else once more after the present run and a pause.
 * @param {number} pause
 * @param {AbortSignal} signal
 * @param {() => unknown} work
 */
export function throttled(pause, signal, work) {
  let [isBusy, isWanted] = [false, false];
  return async () => {
    isWanted = true;
    if (isBusy) return;
    isBusy = true;
    try {
      while (isWanted && !signal.aborted) {
        isWanted = false;
        await work();
        await sleep(pause, signal);
      }
    } finally {
      isBusy = false;
    }
  };
}

/**
 * Runs `work` again and again while the page is visible. Its own signal aborts when the page is hidden.
 * @param {number} pause
 * @param {AbortSignal} signal
 * @param {(visible: AbortSignal) => unknown} work
 */
export function repeat(pause, signal, work) {
  let visible = new AbortController();
  const restart = async () => {
    visible.abort();
    visible = new AbortController();
    const own = visible.signal;
    while (!document.hidden && !signal.aborted && !own.aborted) {
      await work(own);
      if (!own.aborted) await sleep(pause, own);
    }
  };
  document.addEventListener("visibilitychange", restart, { signal });
  signal.addEventListener("abort", () => visible.abort());
  restart();
}
