"""An upstream Meson project, in two actions: configure, then build and install."""

load("environment.star", "environment", "installs")
load("out_of_tree.star", "OUT_OF_TREE_ATTRS", "build_with", "configure_with", "install_with", "out_of_tree")
load("recipe.star", "CONFIGURE_ATTRS", "NO_TESTS", "RECIPE_ATTRS", "WARNINGS", "located")
load("warnings.star", "WARNING_FUNCTIONS")

_CONFIGURE = WARNING_FUNCTIONS + """\
command -v meson >/dev/null || { echo 'the toolchain has no meson: add it to its packages' >&2; exit 127; }
""" + configure_with('meson setup . "$project"')

# What is removed holds times and random names.
_TIDY = """\
rm -rf meson-logs/* .ninja_deps .ninja_log
warnings_in </tmp/hbuild-said >%s
""" % WARNINGS

_FINDINGS = 'meson introspect --buildoptions "$project/meson.build" >"$OUT/options"\n'

_CHECK = """\
case $(meson test --no-rebuild --list) in '' | 'No tests defined.') echo 'the project has no tests for meson'; exit {status}; esac
meson test --print-errorlogs ${{HBUILD_TEST_FILTER:+"*$HBUILD_TEST_FILTER*"}}
""".format(status = NO_TESTS)

def _meson(ctx: Context) -> list:
    trees = installs(ctx.attr.deps)
    steps = out_of_tree(ctx, trees, environment(ctx, trees))
    defaults = {"buildtype": "release", "libdir": "lib", "prefix": ctx.attr.prefix, "wrap_mode": "nodownload"}
    defines = ["-D{}={}".format(name, located(ctx, value)) for name, value in sorted((defaults | ctx.attr.defines).items())]
    ctx.actions.offer_trial(steps.trial(_CONFIGURE, _FINDINGS, defines), ctx.attr.src.output)
    return steps.providers(
        configured = steps.configure(_CONFIGURE + _TIDY, defines),
        by_hand = steps.configure(_CONFIGURE, defines),
        build = build_with('ninja -j "$HBUILD_JOBS"', "build.ninja"),
        install = install_with(ctx, "meson install --no-rebuild"),
        check = _CHECK,
    )

meson = rule(
    _meson,
    doc = "A Meson project, unchanged. The output is its `DESTDIR` tree.",
    attrs = RECIPE_ATTRS | CONFIGURE_ATTRS | OUT_OF_TREE_ATTRS | {
        "defines": attr.string_dict(doc = 'Options, as `{"NAME": "value"}`. They win over those that the rule sets.'),
    },
)
