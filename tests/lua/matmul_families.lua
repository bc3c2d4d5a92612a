-- The inputs that the f32 contract names. Each family is two makers of a matrix of lines by k.
local lf = require "lunafuse"

local families = {}

-- Made on the CPU, so that no family depends on the device under test.
local CPU = { device = "cpu" }
local function normal(lines, k)
  return lf.randn({ lines, k }, CPU)
end
local function powers(shape, most)
  return 2 ^ lf.randint(shape, -most, most, CPU):to("f32")
end
local function with_first_column(value)
  return function(lines, k)
    local t = normal(lines, k)
    t:select(2, 1):fill(value)
    return t
  end
end
local function uniform(lines, k)
  return lf.rand({ lines, k }, CPU)
end
local function scaled_rows(lines, k)
  return normal(lines, k) * powers({ lines, 1 }, 40)
end
local function scaled_elements(lines, k)
  return normal(lines, k) * powers({ lines, k }, 40)
end
local function log_normal(lines, k)
  return (normal(lines, k) * 4):exp()
end
local function sparse(lines, k)
  return normal(lines, k) * uniform(lines, k):lt(0.01)
end
local function shifted(make, offset)
  return function(lines, k)
    return make(lines, k) + offset
  end
end
local function normalized(t)
  t = t:to "f64"
  return (t / t:sum(2):reshape { -1, 1 }):to "f32"
end
local function stochastic(lines, k)
  return normalized(uniform(lines, k))
end
local function softmax(sharpness)
  return function(lines, k)
    return lf.softmax(normal(lines, k) * sharpness, 2)
  end
end
-- As the state of a Markov chain soon is.
local function nearly_flat(lines, k)
  return normalized(normal(lines, k) + 80)
end

-- Those of clause 2.
families.ACCURACY = {
  normal = { normal, normal },
  positive = { uniform, uniform },
  scaled_rows = { scaled_rows, scaled_rows },
  scaled_elements = { scaled_elements, scaled_elements },
  softmax = { softmax(8), normal },
  softmax_by_positive = { softmax(8), uniform },
  sparse = { sparse, sparse },
  triangular = {
    function(lines, k)
      return normal(lines, k):triu()
    end,
    function(lines, k)
      return normal(lines, k):tril()
    end,
  },
  subnormals = {
    function(lines, k)
      return normal(lines, k) * 2 ^ -70 * 2 ^ -65
    end,
    function(lines, k)
      return normal(lines, k) * 2 ^ 60
    end,
  },
  sharp_softmax_by_relu = {
    softmax(20),
    function(lines, k)
      return normal(lines, k):relu()
    end,
  },
  log_normal = { log_normal, log_normal },
  gradients = {
    function(lines, k)
      return normal(lines, k) * 1e-30
    end,
    normal,
  },
  column_of_1e9 = { with_first_column(1e9), with_first_column(0) },
  column_of_1e14 = { with_first_column(1e14), with_first_column(0) },
}

-- Those of clause 7.
families.BIAS = {
  normal = { normal, normal },
  normal_about_3 = { shifted(normal, 3), shifted(normal, 3) },
  uniform = { uniform, uniform },
  uniform_about_0 = { shifted(uniform, -0.5), shifted(uniform, -0.5) },
  uniform_below_0 = { shifted(uniform, -2), uniform },
  uniform_by_normal = { uniform, normal },
  stochastic = { stochastic, stochastic },
  stochastic_by_flat = { stochastic, nearly_flat },
  softmax = { softmax(1), softmax(1) },
  sharper_softmax_by_uniform = { softmax(2), uniform },
}

families.normal, families.uniform, families.softmax = normal, uniform, softmax
families.stochastic, families.nearly_flat, families.normalized = stochastic, nearly_flat, normalized
families.powers, families.scaled_elements = powers, scaled_elements

return families
