// Every element is made here. A string child becomes a text node, so it is never read as markup.

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (typeof value === 'function') element.addEventListener(name.slice('on'.length), value)
    else if (value != null && value !== false)
      element.setAttribute(name, value === true ? '' : value)
  }
  return fill(element, children)
}

/** `tag` may be followed by classes, as in `p.muted`. */
export function h(tag, attributes, ...children) {
  const [name, ...classes] = tag.split('.')
  const element = document.createElement(name)
  element.classList.add(...classes)
  return build(element, attributes, children)
}

export function svg(tag, attributes, ...children) {
  return build(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children)
}

/** Children may be nested lists. What is null, false or empty is left out. */
export function fill(element, ...children) {
  element.replaceChildren()
  for (const child of children.flat(Infinity)) if (child || child === 0) element.append(child)
  return element
}

const identify = (control) =>
  control.dataset.id ??
  control.getAttribute('aria-label') ??
  control.getAttribute('href') ??
  control.textContent

/** As `fill`, but a reader keeps their focus and their place. */
export function refill(element, ...children) {
  const focused = element.contains(document.activeElement) ? identify(document.activeElement) : null
  const scrolled = [...element.querySelectorAll('.scroll')].map((each) => each.scrollLeft)
  fill(element, children)
  element
    .querySelectorAll('.scroll')
    .forEach((each, index) => (each.scrollLeft = scrolled[index] ?? 0))
  if (focused === null) return
  const controls = [...element.querySelectorAll('a, button, [tabindex]')]
  const heir = controls.find((each) => identify(each) === focused) ?? element.closest('main')
  heir?.focus({ preventScroll: true })
}
