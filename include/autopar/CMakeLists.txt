foreach(family Attention Composite CustomGradient Elementwise Experts Indexing Matmul Movement
        Optimizer Reduction Structure Window)
  autopar_tablegen(Dialect/${family}.cpp.inc Dialect/${family}.td -gen-op-defs)
endforeach()

foreach(part "h;decls" "cpp;defs")
  list(GET part 0 suffix)
  list(GET part 1 kind)
  foreach(dialect Ap Dist Exec)
    autopar_tablegen(Dialect/${dialect}.${suffix}.inc Dialect/${dialect}.td -gen-op-${kind})
  endforeach()
  autopar_tablegen(Dialect/ApDialect.${suffix}.inc Dialect/Base.td -gen-dialect-${kind})
  autopar_tablegen(Dialect/ApAttrs.${suffix}.inc Dialect/Base.td -gen-attrdef-${kind})
  autopar_tablegen(Dialect/Enums.${suffix}.inc Dialect/Base.td -gen-enum-${kind})
  autopar_tablegen(Dialect/Interfaces.${suffix}.inc Dialect/Interfaces.td -gen-op-interface-${kind})
  autopar_tablegen(Dialect/DistDialect.${suffix}.inc Dialect/DistBase.td -gen-dialect-${kind})
  autopar_tablegen(Dialect/DistAttrs.${suffix}.inc Dialect/DistBase.td -gen-attrdef-${kind})
  autopar_tablegen(Dialect/DistInterfaces.${suffix}.inc Dialect/DistBase.td
                   -gen-op-interface-${kind})
  autopar_tablegen(Dialect/DistEnums.${suffix}.inc Dialect/DistBase.td -gen-enum-${kind})
  autopar_tablegen(Dialect/ExecDialect.${suffix}.inc Dialect/ExecBase.td -gen-dialect-${kind})
  autopar_tablegen(Dialect/ExecEnums.${suffix}.inc Dialect/ExecBase.td -gen-enum-${kind})
  autopar_tablegen(Dialect/ExecAttrs.${suffix}.inc Dialect/ExecBase.td -gen-attrdef-${kind})
  autopar_tablegen(Dialect/ExecTypes.${suffix}.inc Dialect/ExecBase.td -gen-typedef-${kind}
                   -typedefs-dialect=exec)
endforeach()

autopar_tablegen(Passes/Passes.h.inc Passes/Passes.td -gen-pass-decls -name Parallel)

add_custom_target(autopar_generated DEPENDS ${generated})
