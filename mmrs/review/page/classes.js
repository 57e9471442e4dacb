// How a class is shown and chosen, by its place in the layer's list.

// Okabe and Ito's, which colour-blind eyes tell apart. A mark also shows its class's key.
const COLOURS = ["#f0e442", "#56b4e9", "#e69f00", "#cc79a7", "#19c998", "#ff7a3d"];
const KEYS = [..."1234567890acdijklmnoprstuvwx"];

export const colourOf = (index) => COLOURS[index % COLOURS.length] ?? "#fff";
export const keyOf = (index) => KEYS[index]?.toUpperCase();
export const classOfKey = (key) => KEYS.indexOf(key);
