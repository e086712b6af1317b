import spmdcache


@spmdcache.cached
def kernel(degree):
    return f"a kernel of degree {degree}"


for degree in (1, 2, 2):
    kernel(degree)
