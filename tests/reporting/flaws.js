() => {
  const flaws = [], width = document.documentElement.clientWidth, range = new Range();
  if (document.documentElement.scrollWidth > width) flaws.push("the page scrolls sideways");
  const walker = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT);
  for (let node; node = walker.nextNode();) {
    const parent = node.parentElement;
    if (!node.data.trim() || !parent.checkVisibility()) continue;
    if (parseFloat(getComputedStyle(parent).fontSize) < 8 * 96 / 72) flaws.push("small: " + node.data);
    for (const found of node.data.matchAll(/(?<=(?:^|\s)\(?)-?\d[\d,.]*%?(?=$|[\s):])/g)) {
      range.setStart(node, found.index);
      range.setEnd(node, found.index + found[0].length);
      const [box, ...more] = range.getClientRects();
      let cut = more.some(one => one.top > box.top + 2) || box.left < 0 || box.right > width;
      for (let up = parent; up; up = up.parentElement)
        cut ||= getComputedStyle(up).overflowX !== "visible" && box.right > up.getBoundingClientRect().right + 1;
      if (cut) flaws.push("cut: " + node.data);
    }
  }
  for (const axis of document.querySelectorAll(".x-axis, .ticks, .y-axis")) {
    const boxes = [...axis.querySelectorAll("span")].map(one => one.getBoundingClientRect());
    const meet = (a, b) => a.left + 1 < b.right && b.left + 1 < a.right && a.top + 3 < b.bottom && b.top + 3 < a.bottom;
    if (boxes.some((box, k) => k && meet(box, boxes[k - 1]))) flaws.push("overprinted: " + axis.innerText);
  }
  return flaws;
}
