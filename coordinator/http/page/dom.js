// The page makes every node through this, and never from a string of HTML.

export const byId = (id) => document.getElementById(id);

/** Strings among the children become text. */
export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}
