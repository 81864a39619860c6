package doctor

import (
	"cmp"
	"fmt"
	"io"
	"text/tabwriter"
	"time"

	"github.com/asyncmsgr/asyncmsgr/internal/bytesize"
)

// WriteText writes the report for a person to read.
func (r PairReport) WriteText(w io.Writer) error {
	out := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	r.Dialler.write(out, "dialler")
	r.Listener.write(out, "listener")

	if len(r.Trials) > 0 {
		fmt.Fprintln(out, "route\tset-up\tconnect\tround trip\tsend\treceive\tverified\tresult")
	}
	for _, t := range r.Trials {
		f := t.Figures
		fmt.Fprintf(out, "%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\n", t.name(), t.Setup,
			duration(f.Connect), duration(f.RoundTrip), rate(f.SendRate), rate(f.ReceiveRate), bytesize.About(f.VerifiedBytes), t.result())
	}

	writeFindings(out, r.Findings, "Nothing is wrong between these hosts.")
	return out.Flush()
}

// String says in one line which trial this is, and how it ended.
func (t Trial) String() string {
	return fmt.Sprintf("%s, %s set-up: %s", t.name(), t.Setup, t.result())
}

func (t Trial) result() string {
	switch {
	case t.Failure == nil:
		return "ok"
	case t.Failure.Size > 0:
		return fmt.Sprintf("FAILED to %s %d bytes", t.Failure.Step, t.Failure.Size)
	}
	return fmt.Sprintf("FAILED at step %s", t.Failure.Step)
}

func (h Host) write(out io.Writer, role string) {
	fmt.Fprintf(out, "%s: version %s, Linux %s on %s, memlock limit %s\n\n", role, cmp.Or(h.Version, "unknown"), h.Kernel, h.Arch, memlock(h.Memlock))
	for _, d := range h.Devices {
		d.Vectors = nil // A line for each would bury the rest.
		d.write(out)
		fmt.Fprintln(out)
	}
}

func duration(d time.Duration) string {
	switch {
	case d == 0:
		return "-"
	case d < time.Millisecond:
		return d.Round(100 * time.Nanosecond).String()
	}
	return d.Round(100 * time.Microsecond).String()
}

func rate(bytesPerSecond float64) string {
	if bytesPerSecond == 0 {
		return "-"
	}
	return bytesize.About(uint64(bytesPerSecond)) + "/s"
}
