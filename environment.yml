# All that the C++ library, its programs and its tests need, with no root:
#   conda env create -f environment.yml && conda activate towline
name: towline
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cxx-compiler
  - cmake
  - ninja
  - pkg-config
  - git
  - curl
  - openmpi
  - libboost-devel
  - spdlog
  - nlohmann_json
  - catch2
  - cli11
  - eigen
  - zlib
