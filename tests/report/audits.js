// Lists the visible text that is cut off, or whose contrast is below WCAG's 4.5:1.
() => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const ancestry = (element) => (element ? [...ancestry(element.parentElement), element] : []);

  function luminance(colours) {
    for (const colour of ["white", ...colours]) {
      canvas.fillStyle = colour;
      canvas.fillRect(0, 0, 1, 1);
    }
    const linear = [...canvas.getImageData(0, 0, 1, 1).data].map((byte) => (byte < 11 ? byte / 255 / 12.92 : ((byte / 255 + 0.055) / 1.055) ** 2.4));
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2];
  }

  const faults = new Set();
  if (document.documentElement.scrollWidth > innerWidth) faults.add("the page is too wide");
  for (const element of document.body.querySelectorAll("*")) {
    if (!element.checkVisibility() || element.matches("select, svg *")) continue;
    const [style, name] = [getComputedStyle(element), `${element.localName}.${element.className}`];
    // Only lists of code may scroll sideways.
    const clips = style.overflowX !== "visible" && !element.matches(".rows, .track, .share, input");
    if (clips && element.scrollWidth > element.clientWidth + 1) faults.add(`${name} is cut off`);
    if (style.overflowY === "hidden" && element.scrollHeight > element.clientHeight + 1) faults.add(`${name} is cut off below`);
    if (style.opacity !== "1") faults.add(`${name} is faded`);
    if (![...element.childNodes].some((child) => child.nodeType === Node.TEXT_NODE && child.data.trim())) continue;
    const grounds = ancestry(element).map((each) => getComputedStyle(each).backgroundColor);
    const [dark, light] = [luminance(grounds), luminance([...grounds, style.color])].sort((a, b) => a - b);
    const contrast = (light + 0.05) / (dark + 0.05);
    if (contrast < 4.5) faults.add(`${name} in ${element.parentElement.className} has a contrast of ${contrast.toFixed(2)}`);
  }
  return [...faults];
}
