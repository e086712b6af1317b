import spmdcache

spmdcache.compile_c('#include "sub/inner.h"\nint size(void) { return N; }', include_dirs=["."])
