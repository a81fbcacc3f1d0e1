#include "dataset.hpp"

#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <memory>
#include <stdexcept>

namespace {

class IdxFile {
 public:
  IdxFile(const std::filesystem::path& folder, const std::string& name) : path_(folder / (name + ".gz")) {
    if (!exists(path_) && exists(folder / name)) path_ = folder / name;
    if (!exists(path_)) fail("is missing. Install the package dataset-fashion-mnist, or name its folder with --data");
    file_.reset(gzopen(path_.c_str(), "rb"));
    if (!file_) fail(std::string("cannot be opened: ") + std::strerror(errno));
  }

  /// The whole file: a header, then `what`, each a square of bytes with this `side`, or a single byte for 0.
  std::vector<std::uint8_t> read_items(const std::string& what, std::uint32_t side) {
    constexpr std::uint32_t unsigned_bytes = 0x800;
    if (read_number() != unsigned_bytes + (side > 0 ? 3 : 1)) fail("is not an IDX file of " + what);
    std::size_t bytes = read_number();
    if (bytes == 0) fail("holds no " + what);
    if (side > 0) {
      const std::uint32_t rows = read_number();
      const std::uint32_t columns = read_number();
      if (rows != side || columns != side) {
        fail("holds images of " + std::to_string(rows) + " x " + std::to_string(columns) + " pixels, not " +
             std::to_string(side) + " x " + std::to_string(side));
      }
      bytes *= std::size_t{side} * side;
    }
    // Asking for one more also takes zlib to the end of the file, where it compares the checksum.
    std::vector<std::uint8_t> items = read_up_to(bytes + 1);
    if (items.size() != bytes) fail(items.size() < bytes ? "is truncated" : "is longer than its header says");
    return items;
  }

  [[noreturn]] void fail(const std::string& fault) const { throw std::runtime_error(path_.string() + " " + fault); }

 private:
  struct Close {
    void operator()(gzFile file) const { gzclose(file); }
  };

  std::uint32_t read_number() {
    const std::vector<std::uint8_t> bytes = read_up_to(4);
    if (bytes.size() < 4) fail("is truncated");
    std::uint32_t number = 0;
    for (const std::uint8_t byte : bytes) number = number << 8 | byte;
    return number;
  }

  /// Grows block by block, so that a wrong header cannot ask for all the memory.
  std::vector<std::uint8_t> read_up_to(std::size_t bytes) {
    std::vector<std::uint8_t> data;
    for (int got = 1; got > 0 && data.size() < bytes;) {
      const std::size_t start = data.size();
      const auto block = static_cast<unsigned>(std::min<std::size_t>(bytes - start, 1 << 20));
      data.resize(start + block);
      got = gzread(file_.get(), &data[start], block);
      int code = Z_OK;
      gzerror(file_.get(), &code);
      if (code == Z_BUF_ERROR) fail("is truncated");
      if (code == Z_ERRNO) fail(std::string("cannot be read: ") + std::strerror(errno));
      if (got < 0) fail("is corrupt: it does not decompress");
      data.resize(start + got);
    }
    return data;
  }

  std::filesystem::path path_;
  std::unique_ptr<gzFile_s, Close> file_;
};

}  // namespace

Dataset read_dataset(const std::filesystem::path& folder, const std::string& part) {
  IdxFile images(folder, part + "-images-idx3-ubyte");
  IdxFile labels(folder, part + "-labels-idx1-ubyte");
  Dataset dataset{images.read_items("images", Dataset::side), labels.read_items("labels", 0)};
  if (const std::size_t count = dataset.images.size() / Dataset::pixels; count != dataset.size()) {
    labels.fail("holds " + std::to_string(dataset.size()) + " labels for " + std::to_string(count) + " images");
  }
  if (const int largest = std::ranges::max(dataset.labels); largest >= Dataset::classes) {
    labels.fail("holds the label " + std::to_string(largest) + ", but the classes are 0 to 9");
  }
  return dataset;
}
