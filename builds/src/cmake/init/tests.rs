//! Tests the `kernelyard.toml` that `init` generates from given CMake files.

use std::path::Path;

use itertools::Itertools;

use super::{draft, script::commands};

fn file(top: &str, others: &[&str]) -> String {
    file_in("", top, others)
}

/// The first line of each of `others` may be `#` followed by its path, or by its folder if it is a
/// `CMakeLists.txt`.
fn file_in(folder: &str, top: &str, others: &[&str]) -> String {
    let others = others.iter().map(|&text| {
        let path = text.lines().next().and_then(|line| line.strip_prefix('#'));
        let path = Path::new(path.unwrap_or("other"));
        let is_file = path.extension().is_some();
        (if is_file { path.to_owned() } else { path.join("CMakeLists.txt") }, text.to_owned())
    });
    let text = draft(top, &others.collect_vec(), Path::new(folder), None);
    assert!(kernelyard_matrix::MatrixFile::parse(&text).is_ok(), "{top:?} gave\n{text}");
    text
}

/// Asserts that the generated text contains each of `wanted`, and lacks those that start with `!`.
#[track_caller]
fn check(top: &str, others: &[&str], wanted: &[&str]) {
    let text = file(top, others);
    for wanted in wanted {
        let part = wanted.trim_start_matches('!');
        assert_eq!(text.contains(part), part == *wanted, "{wanted}, in\n{text}");
    }
}

#[test]
fn a_library_with_three_back_ends() {
    let top = r#"
        cmake_minimum_required(VERSION 3.21...3.30)
        project(waves VERSION 1.2 LANGUAGES CXX)
        option(WAVES_CUDA_GRAPHS "Use graphs" ON)
        option(WAVES_WITH_CUDA "For NVIDIA" ON)
        option(WAVES_WITH_HIP "For AMD" OFF)
        option(WAVES_WITH_OPENCL "For the rest")
        option(WAVES_BUILD_TESTS "Build the tests" OFF)
        add_subdirectory(src)
        enable_testing()
    "#;
    let src = "
        if(WAVES_WITH_CUDA)
          enable_language(CUDA)
          target_link_libraries(waves CUDA::cufft)
        elseif(WAVES_WITH_HIP)
          enable_language(HIP)
          find_package(rocblas REQUIRED)
        else()
          find_package(OpenCL REQUIRED)
        endif()
        add_test(NAME ripple COMMAND ripple)
    ";
    let wanted = r#"# `kernelyard plan` lists the cells, and `kernelyard run` runs them.
name = "waves"
# Libraries to install with the toolkit. Remove any that you do not need.
components = ["cufft", "rocblas"]

# Each combination of these values is a cell.
[axes]
# An old CMake may fail with a new CUDA. The table shows which pairs work.
cmake = ["3.21", "3.28", "latest"]
toolkit = ["cuda-12.9", "cuda-13.2", "pocl-7.1"]

# More cells, for HIP.
[[include]]
# ROCm comes from this OS's packages.
os = ["debian-13"]
# This OS's HIP compiler needs CMake 3.28 or newer.
cmake = ["3.28", "3.31", "latest"]
toolkit = ["rocm-5.7"]

# What CMake is configured with.
[discover]
options = ["-DCMAKE_BUILD_TYPE=Release", "-DWAVES_BUILD_TESTS=ON"]

# CTest. A cell that needs a GPU and finds none ends as `built`.
[[test]]
timeout = "10m"

[[override]]
when = { toolkit = "cuda" }
discover.options = ["-DWAVES_WITH_CUDA=ON"]

[[override]]
when = { toolkit = "rocm" }
discover.options = ["-DWAVES_WITH_HIP=ON", "-DWAVES_WITH_CUDA=OFF", "-DCMAKE_HIP_COMPILER=clang++-17"]

[[override]]
when = { toolkit = "pocl" }
discover.options = ["-DWAVES_WITH_OPENCL=ON", "-DWAVES_WITH_CUDA=OFF"]

# The first plan is the default. This one uses every value at least once.
[plans.quick]
cover = 1

# Every cell: `kernelyard run --plan all`.
[plans.all]
"#;
    assert_eq!(file(top, &[src]), wanted);
}

#[test]
fn the_language_is_read_as_cmake_reads_it() {
    let script = "\u{feff}SET (a # b)\r\n \"c \\\" ) # d\" [=[e]] )]=] f\\ g)\r\n\
                  #[==[ no(x) ]]\n no(y) ]==] if((h) OR [i) ) junk last(j";
    let read = commands(script)
        .into_iter()
        .map(|command| format!("{}: {}", command.name, command.args.join("|")));
    assert_eq!(read.collect_vec(), [r#"set: a|c \" ) # d|e]] )|f\ g"#, "if: h|OR|[i", "last: j"]);
}

#[test]
fn cmake_runs_from_the_projects_minimum_to_the_latest() {
    for (minimum, axis) in [
        ("2.8.12 FATAL_ERROR", r#"["3.6", "3.28", "latest"]"#),
        ("3.18.0...3.28", r#"["3.18", "3.28", "latest"]"#),
        ("3.25.2", r#"["3.25.2", "3.28", "latest"]"#),
        ("3.28.1", r#"["3.28.1", "3.31", "latest"]"#),
        ("4.0", r#"["4.0", "latest"]"#),
        ("${OLDEST}", r#"["3.18", "3.28", "latest"]"#),
    ] {
        check(&format!("cmake_minimum_required(VERSION {minimum})"), &[], &[axis, "!POLICY"]);
    }
}

#[test]
fn a_name_is_kept_only_if_it_is_literal() {
    check("project([[say \"hi\"]])", &["project(other)"], &["name = 'say \"hi\"'"]);
    for name in ["${NAME}", "\"\"", "\"a\n[axes]\""] {
        check(&format!("project({name})"), &["project(other)"], &["!name ="]);
    }
}

#[test]
fn one_back_end_needs_no_include_and_no_plans() {
    let plain = ["![[include]]", "![plans"];
    for (top, wanted) in [
        ("project(cuda CXX)", "\n# toolkit = "),
        ("project(a CXX CUDA)", "\ntoolkit = [\"cuda-12.9\", \"cuda-13.2\"]"),
        ("project(a ${LANGUAGES})\nadd_library(a a.cu)", "\ntoolkit = [\"cuda-12.9\""),
        ("find_package(hip)", "\nos = [\"debian-13\"]"),
        ("find_package(hip)", "-DCMAKE_CXX_COMPILER=hipcc"),
        ("cmake_minimum_required(VERSION 3.21)\nproject(a HIP)", "cmake = [\"3.28\", "),
        ("set(CMAKE_CXX_FLAGS \"-O2 -fsycl\")", "-DCMAKE_CXX_COMPILER=icpx"),
        ("find_package(OpenCL)", "\ntoolkit = [\"pocl-7.1\"]"),
    ] {
        check(top, &[], &[&plain[..], &[wanted]].concat());
    }
}

#[test]
fn doubtful_back_ends_get_a_comment_and_no_cells() {
    let only_cuda = "\ntoolkit = [\"cuda-12.9\", \"cuda-13.2\"]\n";
    let bundled = "project(theirs)\noption(THEIRS_SYCL \"\" OFF)\nfind_package(IntelSYCL)";
    check("check_language(CUDA)", &[bundled], &[only_cuda, "# SYCL is only", "![[override]]"]);
    check("project(a)", &[bundled], &["!\ntoolkit", "# SYCL is only", "-DTHEIRS_SYCL=ON"]);
    check("project(a CUDA)\nfind_package(OpenCL)", &[], &[only_cuda, "# OpenCL is only"]);
    check("option(USE_HIP \"\")", &[], &["!\ntoolkit", "# HIP is only"]);
}

#[test]
fn a_back_end_may_be_one_value_of_a_variable() {
    let top = r#"
        set(API 0 CACHE STRING "")
        set(DEVICE none CACHE STRING "")
        set_property(CACHE DEVICE PROPERTY STRINGS "none;ROCm")
        if(${API} EQUAL 1)
          if(UNIX)
            find_package(CUDAToolkit REQUIRED)
          endif()
        elseif(CMAKE_SYSTEM_NAME STREQUAL Darwin)
          find_package(OpenCL)
        endif()
    "#;
    check(top, &[], &["-DAPI=1", "-DDEVICE=ROCm", "!Darwin", "# OpenCL is only"]);
}

#[test]
fn toggles_are_known_by_their_names() {
    let with = |name| format!("option({name} \"\" ON)\ncheck_language(CUDA)");
    for name in ["CUDA", "use_cuda", "A_CUDA", "A_B_ENABLE_CUDA", "A_B_CUDA_SUPPORT", "USE_GPU"] {
        check(&with(name), &[], &[&format!("-D{name}=ON")]);
    }
    check(&with("A_DISABLE_CUDA"), &[], &["-DA_DISABLE_CUDA=OFF"]);
    for name in ["CUDA_FAST_MATH", "USE_STATIC_CUDA", "${PREFIX}_CUDA"] {
        check(&with(name), &[], &["!=ON"]);
    }
}

#[test]
fn components_are_those_linked_and_of_a_toolkit_in_use() {
    let top = r#"
        project(a CUDA)
        set(FAST ON CACHE BOOL "Faster than cuFFT")
        target_link_libraries(a ${CUDA_CUBLAS_LIBRARIES} nvidia-ml CUDA::nvToolsExt roc::rocblas)
    "#;
    check(top, &[], &[r#"components = ["cublas", "nvml", "nvtx"]"#]);
}

#[test]
fn a_bundled_librarys_tests_are_not_the_projects() {
    let bundled = "project(theirs)\noption(theirs_tests \"\")\nenable_testing()\nadd_test(t t)";
    check("project(a)", &[bundled], &["![[test]]"]);
    check("include(CTest)\ngtest_discover_tests(t)", &[bundled], &["[[test]]", "!theirs"]);
}

#[test]
fn a_wrappers_option_is_the_variable_that_is_tested() {
    let top = |tested: &str| {
        let tests = tested.split(' ').map(|variable| format!("if({variable})\nendif()\n")).join("");
        format!("project(Tide)\ntide_option(CUDA OFF)\ncheck_language(CUDA)\n{tests}")
    };
    check(&top("CUDA TIDE_USE_CUDA"), &[], &["-DCUDA=ON", "!wrapper"]);
    check(&top("TIDE_USE_CUDA Tide_USE_CUDA HAVE_CUDA"), &[], &["-DTide_USE_CUDA=ON", "!-DCUDA"]);
    for unclear in ["HAVE_CUDA", "A_USE_CUDA B_USE_CUDA"] {
        let (top, below) = (top("UNIX"), top(unclear).replace("project(Tide)", ""));
        check(&top, &[&below], &["!=ON", "# A wrapper hides the name of the option for CUDA"]);
    }
}

#[test]
fn examples_are_built_where_nothing_else_is() {
    let top = |library| {
        format!(
            "option(A_BUILD_EXAMPLES \"\" OFF)\nadd_library(a {library})\n\
             if(A_BUILD_EXAMPLES)\nadd_subdirectory(demo)\nendif()"
        )
    };
    let demo = "#demo\nadd_executable(d d.cu)\ntarget_link_libraries(d CUDA::cufft)";
    check(&top("INTERFACE"), &[demo], &["-DA_BUILD_EXAMPLES=ON", "cufft", "!Headers"]);
    check(&top("a.cu"), &[demo], &["!EXAMPLES", "!cufft"]);
    check("add_library(a INTERFACE)", &[], &["# Headers alone compile nothing"]);
}

#[test]
fn variables_that_name_languages_and_packages_are_followed() {
    let part = r#"#part
        project(part CXX)
        set(API HIP CACHE STRING "")
        set(APIS HIP CUDA)
        set_property(CACHE API PROPERTY STRINGS ${APIS})
        enable_language(${API})
        add_executable(p p.hip)
        add_test(NAME p COMMAND p)
    "#;
    let wanted = ["[[include]]", "-DAPI=CUDA", "-DAPI=HIP", "HIP_COMPILER", "+cuda", "[[test]]"];
    check(part, &[], &wanted);
    check("project(all)\nadd_subdirectory(part)", &[part], &wanted);
    check("add_library(a a.c)\nadd_subdirectory(part)", &[part], &["!-DAPI", "![[test]]"]);
    check("set(P OpenCL)\nfind_package(${P})", &[], &["\ntoolkit = [\"pocl"]);
    let picked = |by| {
        format!("option(USE_HIP \"\")\nif({by})\nset(L HIP)\nendif()\nenable_language(${{L}})")
    };
    check(&picked("USE_HIP"), &[], &["-DCMAKE_HIP_COMPILER"]);
    check(&picked("USE_HIP AND AS_LANGUAGE"), &[], &["=hipcc"]);
}

#[test]
fn tests_that_nothing_enables_are_enabled() {
    check("add_test(t t)", &[], &["[[test]]", "-DCMAKE_TESTING_ENABLED=ON"]);
    check("enable_testing()\nadd_test(t t)", &[], &["[[test]]", "!TESTING_ENABLED"]);
}

#[test]
fn required_variables_are_listed_in_a_comment() {
    let top = r#"
        macro(load FLAVOUR)
        endmacro()
        add_flavour(hip a.cpp)
        add_flavour(cuda a.cu)
        if(NOT DEFINED FLAVOUR)
          message(FATAL_ERROR "which?")
        endif()
        find_program(TOOL tool)
        if(NOT TOOL)
          message(FATAL_ERROR "no tool")
        endif()
    "#;
    let cuda = "#cuda/f.cmake\nsetting_required(CHIP \"\")\nflavour_link_library(nvidia-ml)";
    let other = "#jit/f.cmake\nsetting_required(JIT \"\")\nflavour_link_library(nvrtc)";
    let wanted = [r#"add "-DCHIP=...", "-DFLAVOUR=..."."#, "# HIP is only", "[\"nvml\"]"];
    check(top, &[cuda, other], &wanted);
}

#[test]
fn runtimes_compilers_and_undeclared_toggles_indicate_a_back_end() {
    for top in ["link_libraries(hsa-runtime64)", "set(CMAKE_CXX_COMPILER /opt/bin/hipcc)"] {
        check(top, &[], &["\ntoolkit = [\"rocm"]);
    }
    check("find_package(ROCM)", &[], &["!\ntoolkit", "# HIP is only"]);
    let top = "if(WITH_CUDA)\nelseif(WITH_HIP)\nelseif(HAVE_SYCL)\nendif()";
    check(top, &[], &["[\"-DWITH_CUDA=ON\"]", "-DWITH_HIP=ON", "[[include]]", "!SYCL"]);
    check("probe(WITH_CUDA)\nif(WITH_CUDA)\nendif()", &[], &["No sure sign"]);
}

#[test]
fn packages_required_by_default_are_named() {
    let top = r#"
        project(a CUDA)
        option(BINDINGS "" ON)
        option(PLOTS "" OFF)
        find_package(CUDAToolkit REQUIRED)
        find_package(Threads REQUIRED)
        find_package(Doxygen)
        if(BINDINGS AND NOT WIN32)
          add_subdirectory(bindings)
        endif()
        if(PLOTS OR CLUSTER)
          add_subdirectory(plots)
        else()
          find_package(ZLIB REQUIRED)
        endif()
    "#;
    let others = ["#bindings\nfind_package(Lua REQUIRED)", "#plots\nfind_package(Qt6 REQUIRED)"];
    check(top, &others, &["require Lua, ZLIB.\n", "# packages = "]);
}

#[test]
fn source_includes_parent_folders_that_the_project_uses() {
    let top = "include_directories(../../shared)";
    let text = file_in("all/demos/one", top, &[]);
    assert!(text.contains("\nsource = \"../..\"") && text.contains(r#"["-S", "demos/one", "#));
    check(top, &[], &["set source = \"../..\"", "!\nsource", "![\"-S\""]);
    check("add_subdirectory(a)", &["#a\ninclude_directories(../shared)"], &["!source"]);
    check("set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ../bin)", &[], &["!source"]);
}

#[test]
fn optional_components_are_left_out() {
    check("project(rocPRIM HIP)\ntarget_link_libraries(t rocprim)", &[], &["!components"]);
    for (condition, wanted) in [
        ("FAST", "!cublas"),
        ("TARGET CUDA::cublas", "!cublas"),
        ("NOT FAST", "cublas"),
        ("UNKNOWN", "cublas"),
        ("NOT (UNIX AND FAST)", "cublas"),
    ] {
        let top = format!("project(a CUDA)\noption(FAST \"\")\nif({condition})\n");
        check(&(top + "link_libraries(CUDA::cublas)\nendif()"), &[], &[wanted]);
    }
}

#[test]
fn a_back_ends_folder_may_want_a_newer_cmake() {
    let top = "cmake_minimum_required(VERSION 3.12)\nproject(a CUDA)\nadd_subdirectory(${part})";
    let cuda = "#a-cuda\ncmake_minimum_required(VERSION 3.17)";
    check(top, &[cuda, "#a-metal\ncmake_minimum_required(VERSION 3.25)"], &["cmake = [\"3.17\""]);
}

#[test]
fn junk_still_gives_toml() {
    let pieces = "project(|option(|set(|if(|else()|endif()|find_package(|enable_language(|\
                  cmake_minimum_required(VERSION |(|)|)|)|\"|'|\\|#|#[[|[=[|]=]|]]|${|}|\n|\r|\0|\
                  \u{7f}|\u{feff}|é| | | |CUDA|HIP|USE_|-fsycl|OpenCL| CACHE STRING | STREQUAL |3.|9";
    let pieces = pieces.split('|').collect_vec();
    let mut state = 1_u64;
    let mut piece = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        pieces[(state >> 33) as usize % pieces.len()]
    };
    for _ in 0..3000 {
        let [top, other] = [(); 2].map(|()| (0..40).map(|_| piece()).join(""));
        file(&top, &[&other]);
    }
}

#[test]
fn deep_or_unclosed_text_still_gives_a_valid_file() {
    for piece in ["(", "if(A EQUAL 1)find_package(hip)", "[=", "#[=[", "a(\"", "="] {
        file(&format!("set([{}", piece.repeat(50_000)), &[&piece.repeat(50_000)]);
    }
    for piece in ["set(A ${A} HIP)project(a ${A})", "a_option(HIP)if(USE_HIP)add_subdirectory(.)"] {
        file(&piece.repeat(20_000), &[]);
    }
    file(&format!("project(a {})", "HIP;".repeat(50_000)), &[]);
}

#[test]
fn toolkits_below_the_projects_minimum_are_left_out() {
    let guarded = |condition: &str| {
        format!(
            "project(p CUDA)\nset(MIN 13.0)\nif({condition})\nmessage(FATAL_ERROR old)\nendif()"
        )
    };
    let only_13 = ["toolkit = [\"cuda-13.2\"]"];
    check("project(p CXX)\nfind_package(CUDAToolkit 13.0 REQUIRED)", &[], &only_13);
    for condition in [
        "CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 13",
        "${CUDAToolkit_VERSION} VERSION_LESS \"${MIN}\"",
        "CMAKE_CUDA_COMPILER_ID STREQUAL NVIDIA AND CUDAToolkit_VERSION_MAJOR LESS 13",
        "NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_VERSION VERSION_GREATER_EQUAL 13.0.1",
    ] {
        check(&guarded(condition), &[], &only_13);
    }
    check(&guarded("CUDA_VERSION VERSION_LESS 13.4"), &[], &["toolkit = [\"cuda-13.4\"]"]);
    for no_minimum in [
        "WITH_FP4 AND CUDA_VERSION VERSION_LESS 13",
        "CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13",
        "CUDA_VERSION VERSION_LESS 11.8",
    ] {
        check(&guarded(no_minimum), &[], &["cuda-12.9"]);
    }
    let hip = "project(p HIP)\nfind_package(hip REQUIRED)\nif(${hip_VERSION} VERSION_LESS 6.1)\nmessage(FATAL_ERROR old)\nendif()";
    check(hip, &[], &["rocm-6.4", "debian-14", "clang++-21", "!rocm-5.7"]);
}

#[test]
fn only_a_project_that_installs_a_package_gets_a_consumer() {
    let export = "install(EXPORT waves DESTINATION lib/cmake/waves)";
    check(&format!("project(waves)\n{export}"), &[], &["[[consumer]]"]);
    check("project(waves)\ninstall(TARGETS waves)", &[], &["![[consumer]]"]);
    let optional = format!("option(WAVES_INSTALL \"\" OFF)\nif(WAVES_INSTALL)\n{export}\nendif()");
    check(&optional, &[], &["![[consumer]]"]);
}
