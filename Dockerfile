FROM python:3.14-slim

ENV PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1
WORKDIR /source
COPY requirements.lock ./
# PyTorch's own index has the builds without CUDA, which are several GB smaller.
RUN pip install --constraint requirements.lock --no-deps \
    --index-url https://download.pytorch.org/whl/cpu torch torchvision
COPY pyproject.toml README.md ./
COPY fedquorum fedquorum
RUN pip install --constraint requirements.lock .

RUN useradd --create-home --uid 10001 fedquorum
USER 10001
WORKDIR /home/fedquorum
# A new volume takes the owner and the mode of the folder that it is mounted on.
RUN mkdir --mode 700 keys && mkdir cards genesis run
ENTRYPOINT ["fedquorum"]
