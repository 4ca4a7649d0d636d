export const DEFAULT_TABLE_SIZE = 4096;
/** What an entry counts for, beside its name and value. */
export const ENTRY_OVERHEAD = 32;

/** RFC 7541 Appendix A, as names and values. Its first entry has index 1. */
export const STATIC_TABLE: readonly (readonly [string, string])[] = `
  :authority :method=GET :method=POST :path=/ :path=/index.html :scheme=http :scheme=https :status=200 :status=204
  :status=206 :status=304 :status=400 :status=404 :status=500 accept-charset accept-encoding=gzip,_deflate accept-language
  accept-ranges accept access-control-allow-origin age allow authorization cache-control content-disposition
  content-encoding content-language content-length content-location content-range content-type cookie date etag expect
  expires from host if-match if-modified-since if-none-match if-range if-unmodified-since last-modified link location
  max-forwards proxy-authenticate proxy-authorization range referer refresh retry-after server set-cookie
  strict-transport-security transfer-encoding user-agent vary via www-authenticate`
  .trim()
  .split(/\s+/)
  .map((entry) => {
    const [name, value = ""] = entry.replace("_", " ").split("=");
    return [name, value];
  });
