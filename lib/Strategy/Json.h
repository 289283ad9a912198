#ifndef AUTOPAR_LIB_STRATEGY_JSON_H
#define AUTOPAR_LIB_STRATEGY_JSON_H

#include "Support/JsonText.h"

#include <google/protobuf/message.h>

namespace autopar {

/// An object with the names of the message's fields as keys. Optional fields that are unset are
/// left out, and so are empty lists unless `keepsEmptyLists`.
nlohmann::json toJson(const google::protobuf::Message &message, bool keepsEmptyLists = false);

} // namespace autopar

#endif // AUTOPAR_LIB_STRATEGY_JSON_H
