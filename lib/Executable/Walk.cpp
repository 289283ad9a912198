#include "autopar/Executable/Walk.h"

namespace autopar {

/// Finds the buffers by reflection, so that a new kind of instruction needs nothing here.
static void visitBuffers(google::protobuf::Message &message,
                         FunctionRef<void(proto::Buffer &)> visit) {
  if (message.GetDescriptor() == proto::Buffer::descriptor())
    return visit(static_cast<proto::Buffer &>(message));
  const auto &reflection = *message.GetReflection();
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    const auto *field = message.GetDescriptor()->field(i);
    if (field->message_type() == nullptr)
      continue;
    if (field->is_repeated())
      for (int j = 0; j < reflection.FieldSize(message, field); ++j)
        visitBuffers(*reflection.MutableRepeatedMessage(&message, field, j), visit);
    else if (reflection.HasField(message, field))
      visitBuffers(*reflection.MutableMessage(&message, field), visit);
  }
}

void forEachBuffer(proto::Instruction &instruction, FunctionRef<void(proto::Buffer &)> visit) {
  visitBuffers(instruction, visit);
}

} // namespace autopar
