#include "autopar-c/Runtime.h"

#include <gtest/gtest.h>

TEST(CApi, HasNoErrorAtFirst) { EXPECT_STREQ(autoparLastError(), ""); }
