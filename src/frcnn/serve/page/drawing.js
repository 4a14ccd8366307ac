// Boxes and captions on a canvas.
const MOST_CAPTIONS = 100;  // more would bury a crowd

// `scale` takes a box to the canvas, and `textSize` is in the canvas's pixels.
export function draw(canvas, image, detections, { scale, textSize, colour }) {
  const pen = canvas.getContext("2d");
  const worstFirst = detections.toReversed();
  pen.drawImage(image, 0, 0, canvas.width, canvas.height);
  Object.assign(pen, { font: `${textSize}px system-ui, sans-serif`, lineWidth: textSize / 7, textBaseline: "middle" });
  for (const { box, label } of worstFirst) {
    pen.strokeStyle = colour(label);
    pen.strokeRect(...[box[0], box[1], box[2] - box[0], box[3] - box[1]].map((value) => value * scale));
  }
  for (const { box, label, score } of worstFirst.length > MOST_CAPTIONS ? [] : worstFirst) {
    const caption = `${label} ${score.toFixed(2)}`;
    const width = pen.measureText(caption).width + textSize / 2;
    const x = Math.max(0, Math.min(box[0] * scale, canvas.width - width));
    const y = Math.max(0, box[1] * scale - 1.3 * textSize);
    pen.fillStyle = colour(label);
    pen.fillRect(x, y, width, 1.3 * textSize);
    pen.fillStyle = "#000";
    pen.fillText(caption, x + textSize / 4, y + 0.7 * textSize);
  }
}
