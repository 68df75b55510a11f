// Building and changing elements. Strings only ever become text nodes, so untrusted text is never
// read as markup.

/** @type {WeakMap<EventTarget, Record<string, (event: Event) => void>>} */
const handlers = new WeakMap();

/** @param {Event} event */
function dispatch(event) {
  if (event.currentTarget) handlers.get(event.currentTarget)?.[event.type]?.(event);
}

/**
 * @param {Element} element
 * @param {Record<string, (event: Event) => void>} byType
 */
function listen(element, byType) {
  handlers.set(element, byType);
  for (const type of Object.keys(byType)) element.addEventListener(type, dispatch);
}

/**
 * @param {Child} child
 * @returns {Node[]}
 */
function nodesOf(child) {
  if (Array.isArray(child)) return child.flatMap(nodesOf);
  if (child === null || child === undefined || child === false || child === "") return [];
  return [child instanceof Node ? child : document.createTextNode(String(child))];
}

/**
 * An attribute whose name starts with "on" is a handler. One that is false or null is left out.
 * @template {Element} E
 * @param {E} element
 * @param {Loose} attributes
 * @param {Child} children
 */
function fill(element, attributes, children) {
  /** @type {Loose} */
  const byType = {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) byType[name.slice(2)] = value;
    else if (value === true) element.setAttribute(name, "");
    else if ((value ?? false) !== false) element.setAttribute(name, value);
  }
  listen(element, byType);
  element.append(...nodesOf(children));
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Loose} attributes
 * @param {Child[]} children
 */
export const h = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

/**
 * @param {string} tag
 * @param {Loose} attributes
 * @param {Child[]} children
 */
export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/**
 * @param {Element} element
 * @param {Child[]} children
 */
export const put = (element, ...children) => element.replaceChildren(...nodesOf(children));

/** @param {string} selector of an element of index.html */
export const find = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));

/** @param {Node} node */
const keyOf = (node) => (node instanceof Element ? node.getAttribute("data-key") : null);

/**
 * Return a function that puts the focus back where it is now. If that element has gone by then, a
 * neighbouring row takes the focus, or else what was around it. No other control ever does.
 */
export function rememberFocus() {
  /** @type {HTMLElement[]} */
  const nearestFirst = [];
  let element = document.activeElement;
  while (element instanceof HTMLElement && element !== document.body) {
    const beside = [element.nextElementSibling, element.previousElementSibling];
    const rows = beside.filter((each) => each instanceof HTMLElement).filter(isRow);
    nearestFirst.push(element, ...rows);
    element = element.parentElement;
  }
  return () => {
    const nearest = nearestFirst.find((each) => each.isConnected);
    if (!nearest || nearest === document.activeElement) return;
    if (nearest.tabIndex < 0) nearest.tabIndex = -1;
    nearest.focus({ preventScroll: true });
  };
}

/** @param {HTMLElement} element */
const isRow = (element) => element.matches("tr, [data-key]:not(button)");

/**
 * Make an element's content equal to `children`, and keep every node that can be kept. Nodes are
 * paired by `data-key`, or else by their order.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function patch(parent, ...children) {
  const restoreFocus = rememberFocus();
  patchChildren(parent, nodesOf(children));
  restoreFocus();
}

/**
 * @param {Element} parent
 * @param {Node[]} fresh
 */
function patchChildren(parent, fresh) {
  const present = [...parent.childNodes];
  const keyed = new Map(present.filter(keyOf).map((node) => [keyOf(node), node]));
  const unkeyed = present.filter((node) => !keyOf(node));
  const wanted = fresh.map((node) => {
    const old = keyOf(node) ? keyed.get(keyOf(node)) : unkeyed.shift();
    keyed.delete(keyOf(node));
    return old?.nodeName === node.nodeName ? update(old, node) : node;
  });
  const kept = new Set(wanted);
  for (const node of present) if (!kept.has(node)) node.remove();
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/**
 * @param {Node} old
 * @param {Node} fresh
 */
function update(old, fresh) {
  if (old instanceof Element && fresh instanceof Element) {
    for (const name of old.getAttributeNames()) {
      const holdsFocus = name === "tabindex" && old === document.activeElement;
      if (!fresh.hasAttribute(name) && !holdsFocus) old.removeAttribute(name);
    }
    for (const { name, value } of fresh.attributes) {
      if (old.getAttribute(name) !== value) old.setAttribute(name, value);
    }
    listen(old, handlers.get(fresh) ?? {});
    patchChildren(old, [...fresh.childNodes]);
  } else if (old.nodeValue !== fresh.nodeValue) {
    old.nodeValue = fresh.nodeValue;
  }
  return old;
}
