def pytest_addoption(parser):
    parser.addoption("--programs", type=int, default=300, help="how many programs the fuzzer generates")
    parser.addoption("--programs-seed", type=int, default=0, help="the seed that it generates them from")
    parser.addoption("--inductor-programs", type=int, default=24, help="how many tensor programs go through Inductor")
