# Any image for the target platform that has Python 3.11 or later as `python`, with venv, glibc, sh and util-linux's flock.
ARG BASE=python:3.11-slim-bookworm
# Any image for the target platform that has a statically linked grpcurl at GRPCURL_PATH.
ARG GRPCURL_IMAGE=fullstorydev/grpcurl:v1.9.3

FROM ${GRPCURL_IMAGE} AS grpcurl

FROM ${BASE} AS dependencies
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
# Pip stays outside the environment that is shipped.
RUN python -m venv /opt/tools && python -m venv --without-pip /opt/agent
COPY requirements/image.txt requirements/image-build.txt /src/
RUN /opt/tools/bin/pip install --require-hashes --no-deps --only-binary :all: -r /src/image-build.txt \
 && /opt/tools/bin/pip --python /opt/agent/bin/python install --require-hashes --no-deps --only-binary :all: \
    --no-compile -r /src/image.txt

FROM dependencies AS build
COPY pyproject.toml README.md /src/
COPY podresources_agent /src/podresources_agent
RUN /opt/tools/bin/pip wheel --no-index --no-deps --no-build-isolation --wheel-dir /src/dist /src \
 && /opt/tools/bin/pip --python /opt/agent/bin/python install --no-index --no-deps /src/dist/*.whl \
 && /opt/tools/bin/pip --python /opt/agent/bin/python check
# Both programs start through a launcher, so that commands abandoned under kubectl exec cannot use up the daemon's memory.
COPY deploy/image/launch podresources_agent/launcher.py /opt/launcher/
RUN chmod 755 /opt/launcher/launch && mkdir /opt/launcher/programs \
 && mv /opt/agent/bin/podresources-agent /opt/launcher/programs/ \
 && ln -s /opt/launcher/launch /opt/agent/bin/podresources-agent

FROM ${BASE}
ARG GRPCURL_PATH=/bin/grpcurl
COPY --from=build /opt/agent /opt/agent
COPY --from=build /opt/launcher /opt/launcher
COPY --from=grpcurl ${GRPCURL_PATH} /opt/launcher/programs/grpcurl
ENV PATH=/opt/agent/bin:/usr/local/bin:/usr/bin:/bin
# A read-only container cannot cache bytecode. Importing writes it for just the modules that we use.
RUN PYTHONDONTWRITEBYTECODE= python -c "import importlib, pkgutil, podresources_agent as p, yaml; \
[importlib.import_module(m.name) for m in pkgutil.walk_packages(p.__path__, p.__name__ + '.') if '__main__' not in m.name]" \
 && ln -s /opt/launcher/launch /usr/local/bin/grpcurl && flock --version && grpcurl -version
# Kubelet's socket and files belong to root. No capability is needed.
USER 0:0
ENTRYPOINT ["podresources-agent"]
CMD ["serve"]
