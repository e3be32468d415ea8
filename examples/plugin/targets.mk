# The example plugin gets an environment of its own, so that no other test sees it.

EXAMPLE_VENV := $(abspath build/example-plugin)
CI_TARGETS += test-example-plugin

.PHONY: test-example-plugin
test-example-plugin: | $(BIN)/python
	$(BIN)/python -m venv --without-pip $(EXAMPLE_VENV)
	$(BIN)/python -m pip --python $(EXAMPLE_VENV)/bin/python install --quiet . './examples/plugin[test]'
	cd $(EXAMPLE_VENV) && bin/pytest -p no:cacheprovider $(abspath examples/plugin/tests)
