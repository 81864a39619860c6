package wrlog

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"
)

// unknown stands in a table for a time that the device did not give.
const unknown = "-"

// WriteTable writes the entries as a table, oldest first.
func (d Dump) WriteTable(w io.Writer) error {
	table := d.newTable(w)
	fmt.Fprintln(table, "SEQ\tQP\tOPCODE\tID\tBYTES\tPOSTED µs\tPOLLED µs\tDEVICE POSTED µs\tCOMPLETED\tPOLLED\tPOST-TO-POLL µs\tCQ WAIT µs\t")
	for _, e := range d.Entries {
		wait := unknown
		if e.CQWait != nil {
			wait = micros(*e.CQWait)
		}
		var remark string
		if e.Unsignalled {
			remark = "  unsignalled"
		}
		if e.Error != "" {
			remark += "  " + e.Error
		}
		fmt.Fprintf(table, "%d\t%d\t%s\t%d\t%d\t%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\n",
			e.Seq, e.QueuePair, e.Opcode, e.ID, e.Bytes, micros(e.Posted), micros(e.Polled),
			deviceTime(e.DevicePosted), deviceTime(e.DeviceCompleted), deviceTime(e.DevicePolled), micros(e.PostToPoll), wait, remark)
	}
	return table.Flush()
}

// WriteSummary writes the percentiles of [Dump.Summarize] as a table.
func (d Dump) WriteSummary(w io.Writer) error {
	table := d.newTable(w)
	fmt.Fprintln(table, "OPCODE\tCOUNT\tPOST-TO-POLL µs P50\tP90\tP99\tMAX\tCQ WAIT µs P50\tP90\tP99\tMAX\t")
	for _, s := range d.Summarize() {
		name := string(s.Opcode)
		if s.Unsignalled {
			name = "unsignalled " + name
		}
		fmt.Fprintf(table, "%s\t%d\t%s%s\n", name, s.PostToPoll.Count, s.PostToPoll.cells(), s.CQWait.cells())
	}
	return table.Flush()
}

// newTable starts a table with a line that says whose log it is.
func (d Dump) newTable(w io.Writer) *tabwriter.Writer {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintf(table, "work requests on %s (provider %s): %d of at most %d entries; device clock: %s\n",
		d.Device, d.Provider, len(d.Entries), d.Capacity, d.Clock)
	return table
}

func (p Percentiles) cells() string {
	if p.Count == 0 {
		return strings.Repeat(unknown+"\t", 4)
	}
	return micros(p.P50) + "\t" + micros(p.P90) + "\t" + micros(p.P99) + "\t" + micros(p.Max) + "\t"
}

func micros(d time.Duration) string {
	return fmt.Sprintf("%d.%03d", d/time.Microsecond, d%time.Microsecond)
}

func deviceTime(t time.Duration) string {
	if t == 0 {
		return unknown
	}
	return micros(t)
}
