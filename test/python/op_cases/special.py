from torch import special

SPECIAL = {
    "erfc": lambda x, huge: (x.erfc(), huge.erfc()),
    "erfinv": lambda chance: (chance - 0.4).erfinv(),
    "lgamma": lambda positive, chance: ((positive * 6).lgamma(), (-chance / 2 - 2.25).lgamma()),
    "digamma": lambda positive, chance: (positive.digamma(), (-chance).digamma()),
    "trigamma": lambda chance: (chance * 9).polygamma(1),
    "polygamma": lambda positive, chance: (positive.polygamma(4), (-chance).polygamma(3)),
    "mvlgamma": lambda positive: (positive + 1).mvlgamma(3),
    "of_integers": lambda j: (j.abs().lgamma(), j.abs().digamma(), j.erfc(), j.i0()),
    "in_place": lambda positive: positive.clone().lgamma_(),
    "i0": lambda kinks: (kinks.i0(), special.i0e(kinks * 8)),
    "frexp": lambda kinks, x: (*kinks.frexp(), *x.frexp()),
    "ldexp": lambda x, y, j: (x.ldexp(y), y.ldexp(j)),
    "nextafter": lambda kinks, ties: kinks.nextafter(ties),
    "angle": lambda kinks, special: (kinks.angle(), special.angle()),
}

# PyTorch does not have these, or their gradients, in 16 bits.
WIDE_SPECIAL = {
    "erfcx": lambda x: special.erfcx(x.abs() - 1),
    "log_ndtr": lambda x: special.log_ndtr(x * 2),
    "ndtri": lambda chance: special.ndtri(chance),
    "i1": lambda kinks: (special.i1(kinks), special.i1e(kinks * 8)),
}
