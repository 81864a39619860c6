package command

import (
	"errors"
	"io"
	"os"
	"runtime"
	"runtime/pprof"
	"runtime/trace"

	"github.com/spf13/pflag"
)

// profiles are the files that Go's profilers write to.
type profiles struct{ cpu, memory, trace string }

func (p *profiles) addFlags(flags *pflag.FlagSet) {
	flags.StringVar(&p.cpu, "cpuprofile", "", "write a CPU profile to this `file`")
	flags.StringVar(&p.memory, "memprofile", "", "record every allocation in this `file`")
	flags.StringVar(&p.trace, "trace", "", "write an execution trace to this `file`")
}

// during runs work under the profilers that were asked for.
func (p profiles) during(work func() error) (err error) {
	for _, profiler := range []struct {
		path        string
		start, stop func(io.Writer) error
	}{
		{p.cpu, pprof.StartCPUProfile, func(io.Writer) error { pprof.StopCPUProfile(); return nil }},
		{p.trace, trace.Start, func(io.Writer) error { trace.Stop(); return nil }},
		{p.memory, func(io.Writer) error { runtime.MemProfileRate = 1; return nil }, writeAllocations},
	} {
		if profiler.path == "" {
			continue
		}
		file, openErr := os.Create(profiler.path)
		if openErr != nil {
			return openErr
		}
		if err := profiler.start(file); err != nil {
			return errors.Join(err, file.Close())
		}
		defer func() { err = errors.Join(err, profiler.stop(file), file.Close()) }()
	}
	return work()
}

func writeAllocations(w io.Writer) error {
	runtime.GC() // The profile is as of the last collection.
	return pprof.Lookup("allocs").WriteTo(w, 0)
}
