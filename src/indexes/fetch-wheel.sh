#!/bin/sh
# Fetches one wheel with pip and with uv, which may be set to different indexes.
# Exits with 0 if each one that is installed could, and with 127 if neither is.
export PIP_REQUIRE_VIRTUALENV=0
download() {
    "$@" download --no-deps --only-binary :all: --disable-pip-version-check --retries 1 --timeout 10 pip
}

uv=
if command -v uv; then
    UV_HTTP_TIMEOUT=10 UV_HTTP_RETRIES=1 \
        uv pip install --no-python-downloads --no-deps --only-binary :all: --target /tmp/uv pip &
    uv=$!
fi

if python3 -m pip --version; then
    download python3 -m pip
elif pip --version; then
    download pip
elif [ -n "$uv" ]; then
    true
elif python3 -m venv /tmp/venv; then
    download /tmp/venv/bin/pip
else
    exit 127
fi
status=$?

if [ -n "$uv" ]; then
    wait "$uv" || status=1
fi
exit "$status"
