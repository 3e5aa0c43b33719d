"use strict";
// What every page needs. Names, messages and output only ever reach a page as text nodes.
const byId = (id) => document.getElementById(id);
const currentView = () => new URLSearchParams(location.hash.slice(1));
const number = (value) => value.toLocaleString("en");

// On a phone the bar's links wrap, and whatever sticks below it must know its height.
const bar = document.querySelector(".top");
const measureBar = () => document.documentElement.style.setProperty("--bar", `${bar.offsetHeight}px`);
new ResizeObserver(measureBar).observe(bar);
measureBar();
