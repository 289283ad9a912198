add_executable(predict-times calibration/PredictTimes.cpp)
target_link_libraries(predict-times PRIVATE autopar_compiler)
target_include_directories(predict-times PRIVATE ${PROJECT_SOURCE_DIR}/lib)
