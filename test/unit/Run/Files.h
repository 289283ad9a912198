#ifndef AUTOPAR_TEST_RUN_FILES_H
#define AUTOPAR_TEST_RUN_FILES_H

#include <string>
#include <vector>

namespace autopar::test {

template <typename T>
std::string toBytes(const std::vector<T> &values) {
  return {reinterpret_cast<const char *>(values.data()), values.size() * sizeof(T)};
}

inline std::string wrapNpy(const std::string &header, const std::string &data, int version = 1) {
  return std::string("\x93NUMPY") + static_cast<char>(version) + '\0' +
         toBytes<size_t>({header.size()}).substr(0, version == 1 ? 2 : 4) + header + data;
}

inline std::string makeNpy(const std::string &type, const std::string &shape,
                           const std::string &data, int version = 1) {
  return wrapNpy("{'descr': '" + type + "', 'fortran_order': False, 'shape': " + shape + ", }  \n",
                 data, version);
}

} // namespace autopar::test

#endif // AUTOPAR_TEST_RUN_FILES_H
