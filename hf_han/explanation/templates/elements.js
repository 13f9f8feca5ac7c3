// Helpers for elements and numbers. The static Space includes this file too.
const getElement = (id) => document.getElementById(id);
const formatCount = (count) => count.toLocaleString("en");
const formatQuantity = (count, noun) => `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;
const formatPercentage = (value) => `${Math.round(100 * value)}%`;
const listIndices = (count) => [...Array(count).keys()];

// Strings become text nodes, so users' text is never parsed.
function createElement(tag, attributes, ...children) {
  const isSvg = ["svg", "rect", "line", "text", "title"].includes(tag);
  const node = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
