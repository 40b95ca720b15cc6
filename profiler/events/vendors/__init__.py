"""How each CPU vendor samples memory accesses. `registry` lists them."""
