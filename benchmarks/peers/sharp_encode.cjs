// node sharp_encode.cjs MODULES SOURCE FORMAT QUALITY: the encoded file, on standard output.
const [modules, source, format, quality] = process.argv.slice(2);
const sharp = require(`${modules}/sharp`);
sharp.concurrency(1);
sharp(source).toFormat(format, { quality: Number(quality), mozjpeg: true }).pipe(process.stdout);
