package doctor

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/asyncmsgr/asyncmsgr/internal/bytesize"
)

// WriteText writes the report for a person to read.
func (r Report) WriteText(w io.Writer) error {
	out := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, d := range r.Devices {
		d.write(out)
		fmt.Fprintln(out)
	}

	fmt.Fprintf(out, "memlock limit: %s\n", memlock(r.Memlock))

	if len(r.Transfers) > 0 {
		fmt.Fprintln(out, "\nloopback transfers")
	}
	for _, t := range r.Transfers {
		name, result := string(t.Provider), "ok"
		if t.Device != "" {
			name = fmt.Sprintf("%s port %d", t.Device, t.Port)
		}
		if t.Error != "" {
			result = "FAILED"
		}
		fmt.Fprintf(out, "  %s\t%s set-up\t%v\t%s\n", name, t.Setup, t.Addr, result)
	}

	writeFindings(out, r.Findings, "Nothing is wrong on this host. Cables and switches were not tried.")
	return out.Flush()
}

func memlock(limit *uint64) string {
	if limit == nil {
		return "none"
	}
	return bytesize.About(*limit)
}

func writeFindings(out io.Writer, all []Finding, ifNone string) {
	for _, f := range all {
		fmt.Fprintf(out, "\n%s: %s\n  %s\n", f.Severity, f.What, f.Cure)
	}
	if len(all) == 0 {
		fmt.Fprintf(out, "\n%s\n", ifNone)
	}
}

func (d Device) write(out io.Writer) {
	if d.Error != "" {
		fmt.Fprintf(out, "%s: cannot be examined\n", d.Name)
		return
	}
	has := map[bool]string{true: "yes", false: "no"}
	fmt.Fprintf(out, "%s: firmware %s, READ %s, shared receive queues %s, timestamps %s\n",
		d.Name, cmp.Or(d.Firmware, "unknown"), has[d.Reads], has[d.SharedReceives], has[d.Timestamps])
	fmt.Fprintf(out, "  driver %s", cmp.Or(d.Driver, "unknown"))
	if d.Model != "" {
		fmt.Fprintf(out, ", model %s", d.Model)
	}
	fmt.Fprintf(out, ", memory windows %s\n", has[d.MemoryWindows])

	for _, p := range d.Ports {
		fmt.Fprintf(out, "  port %d: %s, %s, MTU %d of %d", p.Number, p.Fabric, p.State, p.MTU, p.MaxMTU)
		if p.LID != 0 {
			fmt.Fprintf(out, ", LID %d", p.LID)
		}
		fmt.Fprintln(out)
		for _, g := range p.GIDs {
			cells := []string{fmt.Sprint("    GID ", g.Index), g.Addr.String()}
			if g.RoCEVersion != 0 {
				cells = append(cells, fmt.Sprint("RoCE v", g.RoCEVersion))
			}
			if g.Interface != "" {
				cells = append(cells, g.Interface)
			}
			fmt.Fprintln(out, strings.Join(cells, "\t"))
		}
	}

	fmt.Fprintf(out, "  completion vectors: %d", d.VectorCount)
	if len(d.Vectors) == 0 {
		fmt.Fprint(out, ", with no affinity exposed")
	}
	if d.LocalCPUs != "" {
		fmt.Fprintf(out, "; nearest CPUs %s", d.LocalCPUs)
	}
	fmt.Fprintln(out)
	for _, v := range d.Vectors {
		fmt.Fprintf(out, "    vector %d\tIRQ %d\tCPUs %s\n", v.Index, v.IRQ, cmp.Or(v.CPUs, "unknown"))
	}
}
