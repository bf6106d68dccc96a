# Any image that has Python 3.11 or later with venv, and `sleep`, which is all that a hold pod runs.
ARG BASE_IMAGE=docker.io/library/python:3.13-slim

FROM ${BASE_IMAGE} AS dependencies
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
# pip stays in a venv of its own, which the final image does not get.
RUN python3 -m venv /opt/build && python3 -m venv --without-pip /opt/watchdog
COPY requirements.lock /src/
RUN /opt/build/bin/pip --python /opt/watchdog/bin/python install --require-hashes -r /src/requirements.lock

FROM dependencies AS package
COPY pyproject.toml README.md LICENSE /src/
COPY agent /src/agent
RUN /opt/build/bin/pip wheel --no-deps --wheel-dir /src/dist /src \
 && /opt/build/bin/pip --python /opt/watchdog/bin/python install --no-deps --ignore-installed \
      --prefix /staging/opt/watchdog /src/dist/*.whl

FROM ${BASE_IMAGE}
# Two layers, so that a node pulls only the small one when the agent changes.
COPY --from=dependencies /opt/watchdog /opt/watchdog
COPY --from=package /staging/opt/watchdog /opt/watchdog
ENV PATH=/opt/watchdog/bin:/usr/local/bin:/usr/bin:/bin PYTHONUNBUFFERED=1
USER 65532:65532
EXPOSE 9090
ENTRYPOINT ["llmkube-watchdog"]
CMD ["run"]
