"""`nnkit estimate`."""

import argparse

from nnkit.cli.arguments import add_model, add_options, network_of, options_of
from nnkit.targets.ethos_n78.options import OPTIONS
from nnkit.targets.ethos_n78.variants import DEFAULT_VARIANT, VARIANTS
from nnkit.targets.ethos_u.options import OPTIONS as VELA_OPTIONS

HELP = "Say which layers an Ethos-N78 or an Ethos-U would accept, and estimate its cycles"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    names = ", ".join(variant.name for variant in VARIANTS)
    variants = f"an Ethos-U, such as ethos-u55-128, or an Ethos-N78: {names}, or just 4TOPS (default: %(default)s)"
    parser.add_argument("--variant", default=DEFAULT_VARIANT, help=variants)
    parser.add_argument("--sram-kib", type=int, metavar="KIB", help="the SRAM's size (default: the variant's own)")
    add_options(parser)
    parser.add_argument("-o", "--output", metavar="FILE", help="also write the report as .html, .json, .csv or .png")


def run(arguments: argparse.Namespace) -> int:
    from nnkit.targets.estimating import estimate

    options = options_of(arguments, {"EthosnRef": OPTIONS, "Vela": VELA_OPTIONS})
    result = estimate(network_of(arguments), arguments.variant, sram_kib=arguments.sram_kib, options=options)
    if arguments.output:
        result.save(arguments.output)
    print(result._story().as_text(unfolded=True))
    return 0
