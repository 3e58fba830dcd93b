/* The stress program's command line. */
#include <getopt.h>
#include <inttypes.h>
#include <time.h>

#include "arguments.h"
#include "failure.h"
#include "run.h"

enum { DEFAULT_SECONDS = 60, SOAK_OPERATIONS = 100000000 };

static const char usage[] =
    "Usage: treering_stress [OPTION...]\n"
    "Tries to make treering hand out a byte twice. Exits with 1 if any promise is broken.\n\n"
    "  --seconds N       stop after this long (60, unless another end is given)\n"
    "  --operations N    stop after this many operations\n"
    "  --rounds N        stop after this many allocators; each takes the next seed\n"
    "  --seed N          the first seed (default: the time)\n"
    "  --soak            keep one allocator, and demand that what it holds levels off\n"
    "  --one-thread      use no threads, so that the seed fixes everything\n"
    "  --threads         use several threads nearly all the time\n"
    "  --simulator FILE  load this simulator, and not the GPU's driver\n"
    "  --as-gpu          use none of the simulator's controls, as on a GPU\n"
    "  --json            print the summary as JSON\n";

static const char *const threading_options[] = {
    [THREADS_SOMETIMES] = "", [THREADS_NEVER] = " --one-thread", [THREADS_MOSTLY] = " --threads"};

struct options {
    const char *simulator;
    bool soak, as_gpu, json;
};

static struct options parse(int count, char **arguments, struct run *run) {
    static const struct option known[] = {
        {"seconds", required_argument, NULL, 't'}, {"operations", required_argument, NULL, 'n'},
        {"rounds", required_argument, NULL, 'r'},  {"seed", required_argument, NULL, 's'},
        {"soak", no_argument, NULL, 'k'},          {"one-thread", no_argument, NULL, '1'},
        {"threads", no_argument, NULL, 'm'},       {"simulator", required_argument, NULL, 'f'},
        {"as-gpu", no_argument, NULL, 'g'},        {"json", no_argument, NULL, 'j'},
        {"help", no_argument, NULL, 'h'},          {0},
    };
    struct options options = {0};
    for (int letter, index; (letter = getopt_long(count, arguments, "h", known, &index)) != -1;) {
        switch (letter) {
            case 't':
                run->seconds = parse_number(known[index].name, optarg);
                break;
            case 'n':
                run->operations = parse_number(known[index].name, optarg);
                break;
            case 'r':
                run->rounds = parse_number(known[index].name, optarg);
                break;
            case 's':
                run->seed = parse_number(known[index].name, optarg);
                break;
            case 'k':
                options.soak = true;
                break;
            case '1':
            case 'm':
                run->threading = letter == '1' ? THREADS_NEVER : THREADS_MOSTLY;
                break;
            case 'f':
                options.simulator = optarg;
                break;
            case 'g':
                options.as_gpu = true;
                break;
            case 'j':
                options.json = true;
                break;
            case 'h':
                fputs(usage, stdout);
                exit(EXIT_SUCCESS);
            default:
                fputs(usage, stderr);
                exit(EXIT_CANNOT_RUN);
        }
    }
    if (optind < count || (options.soak && (run->rounds || run->seconds))) {
        fputs(optind < count ? usage : "A soak's length is given with --operations.\n", stderr);
        exit(EXIT_CANNOT_RUN);
    }
    return options;
}

int main(int count, char **arguments) {
    struct run run = {.seed = (uint64_t)time(NULL)};
    struct options options = parse(count, arguments, &run);
    if (!(run.seconds | run.operations | run.rounds)) {
        run.operations = options.soak ? SOAK_OPERATIONS : 0;
        run.seconds = options.soak ? 0 : DEFAULT_SECONDS;
    }
    snprintf(run.command, sizeof run.command, "%s%s%s%s%s", arguments[0],
             options.simulator ? " --simulator " : "", options.simulator ? options.simulator : "",
             options.as_gpu ? " --as-gpu" : "", threading_options[run.threading]);

    const char *problem = gpu_load(options.simulator, !options.as_gpu);
    problem = problem ? problem : gpu_start();
    if (problem) {
        fprintf(stderr, "Cannot start: %s.\nWithout a GPU, `make stress` runs on the simulator.\n",
                problem);
        return EXIT_CANNOT_RUN;
    }
    fprintf(stderr, "Stressing treering on %s, from seed %" PRIu64 ".\n",
            gpu.simulated ? "the simulated device" : "the GPU", run.seed);
    failure_watch_process();
    run.started_seconds = now_seconds();
    (options.soak ? run_soak : run_rounds)(&run);
    run_print_summary(&run, options.json);
    return EXIT_SUCCESS;
}
