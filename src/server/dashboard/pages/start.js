// Loads the dashboard, and loads it again if a file is missing. A browser drops its pending requests whenever a network
// interface comes or goes, which on a Docker host is at each start of a container.

const reload = () => setTimeout(() => location.reload(), 1000);
const sheets = /** @type {NodeListOf<HTMLLinkElement>} */ (document.querySelectorAll("link[rel=stylesheet]"));

if ([...sheets].every((link) => link.sheet)) import("./main.js").catch(reload);
else reload();
