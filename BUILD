# The targets to start with. `tools/bazel build //:programs` makes all that
# deploy/launch.sh runs, and tests/run.sh runs the Python tests too.

alias(
    name = "amoeba",
    actual = "//client:amoeba",
)

alias(
    name = "coordinator",
    actual = "//coordinator:amoeba-coordinator",
)

alias(
    name = "worker",
    actual = "//worker:amoeba-worker",
)

filegroup(
    name = "programs",
    srcs = [
        ":amoeba",
        ":coordinator",
        ":worker",
    ],
)

# The C++ library that talks to a server.
alias(
    name = "client",
    actual = "//client",
    visibility = ["//visibility:public"],
)

# Whole clusters in one process, under every kind of fault.
test_suite(
    name = "simulations",
    tests = [
        "//coordinator/cluster:coordinator_test",
        "//tests/programs:simulation_test",
    ],
)
