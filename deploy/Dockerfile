# One image for every service. From the repository's root:
#   docker build --file deploy/Dockerfile --tag fedgrove:0.1.0 .
FROM python:3.15.2-slim-trixie AS build
WORKDIR /src
COPY constraints.txt ./
RUN python3 -m pip install --quiet --no-cache-dir --constraint constraints.txt --target /opt/uv uv
COPY pyproject.toml README.md LICENSE ./
COPY libs libs
COPY services services
COPY deploy/local deploy/local
# py-rattler is large, and only fetches the servers for `fedgrove up`.
RUN python3 -m venv --without-pip /opt/fedgrove \
    && /opt/uv/bin/uv pip install --quiet --python /opt/fedgrove --compile-bytecode \
        --constraint constraints.txt '.[server]' \
    && /opt/uv/bin/uv pip uninstall --quiet --python /opt/fedgrove py-rattler

FROM python:3.15.2-slim-trixie
RUN useradd --uid 10001 --create-home --shell /usr/sbin/nologin fedgrove
COPY --from=build /opt/fedgrove /opt/fedgrove
ENV PATH=/opt/fedgrove/bin:$PATH \
    OPENBLAS_NUM_THREADS=1 \
    FEDGROVE_HOST=0.0.0.0 \
    FEDGROVE_PORT=8000 \
    FEDGROVE_LOG_FORMAT=json
USER 10001:10001
EXPOSE 8000
ENTRYPOINT ["fedgrove"]
