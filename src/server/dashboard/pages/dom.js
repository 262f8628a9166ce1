// Builds and updates elements. A string always becomes a text node, so no name or log line is ever read as markup.

/** @typedef {Node | string | number | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: Event) => void)>} Attributes */

/**
 * @template {HTMLElement | SVGElement} T
 * @param {T} element
 * @param {Attributes} attributes
 * @param {(Child | Child[])[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") Reflect.set(element, name, value);
    // The page's policy forbids the attribute `style`, and allows this.
    else if (name === "style") element.style.cssText = String(value);
    else if (value !== false && value !== undefined) element.setAttribute(name, value === true ? "" : String(value));
  }
  for (const child of children.flat()) {
    if (child || child === 0) element.append(typeof child === "number" ? String(child) : child);
  }
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Attributes} attributes
 * @param {...(Child | Child[])} children
 * @returns {HTMLElementTagNameMap[K]}
 */
export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Attributes} attributes
 * @param {...(Child | Child[])} children
 */
export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * Gives an element these children, and touches only what differs. So focus, selection and open details stay.
 * @param {Element} parent
 * @param {...(Child | Child[])} children
 */
export function patch(parent, ...children) {
  patchChildren(parent, html("div", {}, ...children));
}

/**
 * @param {Element} parent
 * @param {Element} model
 */
function patchChildren(parent, model) {
  const [present, wanted] = [[...parent.childNodes], [...model.childNodes]];
  for (const [index, node] of wanted.entries()) {
    if (present[index]) patchNode(present[index], node);
    else parent.append(node);
  }
  for (const extra of present.slice(wanted.length)) extra.remove();
}

/**
 * @param {ChildNode} node
 * @param {ChildNode} model
 */
function patchNode(node, model) {
  if (node.nodeName !== model.nodeName) return node.replaceWith(model);
  if (!(node instanceof HTMLElement || node instanceof SVGElement) || !(model instanceof Element)) {
    if (node.nodeValue !== model.nodeValue) node.nodeValue = model.nodeValue;
    return;
  }
  for (const name of new Set([...node.getAttributeNames(), ...model.getAttributeNames()])) {
    const value = model.getAttribute(name);
    if (name === "open" || node.getAttribute(name) === value) continue;
    if (value === null) node.removeAttribute(name);
    else if (name === "style") node.style.cssText = value;
    else node.setAttribute(name, value);
  }
  node.onclick = Reflect.get(model, "onclick");
  patchChildren(node, model);
}

/**
 * Returns a function that keeps one child of `parent` for each item. An item that is the very object of the last call
 * is not rendered again, so a long list costs only what has changed.
 * @template T
 * @param {Element} parent
 * @param {(item: T) => string} keyOf
 * @param {(item: T) => Element} render
 */
export function keyedList(parent, keyOf, render) {
  /** @type {Map<string, {item: T, element: Element}>} */
  let shown = new Map();
  return (/** @type {T[]} */ items) => {
    const before = shown;
    shown = new Map();
    for (const item of items) {
      const old = before.get(keyOf(item));
      if (old && old.item !== item) patchNode(old.element, render(item));
      shown.set(keyOf(item), { item, element: old?.element ?? render(item) });
    }
    for (const [key, { element }] of before) if (!shown.has(key)) element.remove();
    let next = parent.firstElementChild;
    for (const { element } of shown.values()) {
      if (element === next) next = element.nextElementSibling;
      else parent.insertBefore(element, next);
    }
  };
}
