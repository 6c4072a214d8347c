// Elements are described, and the document is then changed only where it differs, so that focus,
// selections and scrolling survive a refresh. Whatever is not a description becomes plain text.

const SVG = "http://www.w3.org/2000/svg";
const STRAY_BYTES = /[\u{10ff80}-\u{10ffff}]/gu; // How the pool writes a byte that is not UTF-8.
const described = new WeakMap();

class Description {
  constructor(tag, props, children) {
    Object.assign(this, { tag, props, children });
  }
}

// Props are attributes, `on...` handlers, `--...` CSS variables, and a `key`, with whose change
// the element is made anew.
export function h(selector, props, ...children) {
  const [tag, ...classes] = selector.split(".");
  const names = [...classes, props?.class].filter(Boolean).join(" ");
  return new Description(tag, { ...props, class: names || null }, children);
}

export function render(parent, ...content) {
  const wanted = content
    .flat(Infinity)
    .map((one) => (one instanceof Description ? one : text(one)));
  wanted.forEach((one, place) => {
    const old = parent.childNodes[place];
    const node = fits(old, one) ? old : create(one, parent);
    if (typeof one !== "string") update(node, one);
    else if (!one.startsWith(node.data)) node.data = one;
    else if (one !== node.data) node.appendData(one.slice(node.length));
    if (!old) parent.append(node);
    else if (old !== node) old.replaceWith(node);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

// What is absent keeps its place as an empty text, so that its siblings keep their elements.
function text(value) {
  if (value === null || value === undefined || value === false) return "";
  const whole = typeof value === "object" ? JSON.stringify(value) : String(value);
  return whole.replace(STRAY_BYTES, "\ufffd");
}

function fits(node, wanted) {
  if (typeof wanted === "string") return node instanceof Text;
  const was = node && described.get(node);
  return was?.tag === wanted.tag && was.props.key === wanted.props.key;
}

function create(wanted, parent) {
  if (typeof wanted === "string") return new Text();
  const isDrawing = wanted.tag === "svg" || parent.namespaceURI === SVG;
  return isDrawing ? document.createElementNS(SVG, wanted.tag) : document.createElement(wanted.tag);
}

function update(element, wanted) {
  const before = described.get(element)?.props ?? {};
  for (const name of Object.keys({ ...before, ...wanted.props })) {
    const value = wanted.props[name] ?? false;
    if (name === "key" || value === (before[name] ?? false)) continue;
    if (name.startsWith("on")) element[name] = value || null;
    else if (name.startsWith("--")) element.style.setProperty(name, value === false ? "" : value);
    else if (name === "value")
      element.value = element.matches(":focus") ? element.value : value || "";
    else if (value === false) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? "" : text(value));
  }
  described.set(element, wanted);
  render(element, wanted.children);
}
