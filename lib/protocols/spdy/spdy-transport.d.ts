declare module "spdy-transport/lib/spdy-transport/protocol/spdy/dictionary.js" {
  /** zlib's preset dictionary, by SPDY's version. */
  const dictionary: { 3: Buffer };
  export default dictionary;
}
