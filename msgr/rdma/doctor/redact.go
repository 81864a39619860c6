package doctor

import (
	"net/netip"
	"regexp"
	"strings"
)

// addressLike matches whatever may be an address. It errs on the side of matching.
var addressLike = regexp.MustCompile(`(?i)` + strings.Join([]string{
	`\d{1,3}(\.\d{1,3}){3}`, // IPv4
	`[0-9a-f:]*(::|(:[0-9a-f]+){2})[0-9a-f:]*(\.\d+){0,3}(%[\w.-]+)?`, // IPv6, a GID, a GUID or a MAC address
	`[0-9a-f]{12,}`, // the same without colons, as udev puts them in names
}, "|"))

// A redactor takes addresses, and the host names that it knows, out of text.
type redactor struct{ names *regexp.Regexp }

// maxLabel is the longest name that Linux lets a host have.
const maxLabel = 64

// newRedactor returns one that knows the given hosts, under any domain. Addresses
// among them need no knowing.
func newRedactor(hosts ...string) redactor {
	var patterns []string
	for _, host := range hosts {
		label, _, _ := strings.Cut(strings.ToValidUTF8(host, ""), ".")
		if _, err := netip.ParseAddr(host); err != nil && label != "" && len(label) <= maxLabel {
			patterns = append(patterns, regexp.QuoteMeta(label))
		}
	}
	if len(patterns) == 0 {
		return redactor{}
	}
	return redactor{regexp.MustCompile(`(?i)\b(` + strings.Join(patterns, "|") + `)\b(\.[\w-]+)*`)}
}

func (r redactor) text(s string) string {
	s = addressLike.ReplaceAllStringFunc(s, func(match string) string {
		if addr := strings.TrimRight(match, ":"); addr != "" && !strings.HasSuffix(match, "::") {
			return "[address]" + match[len(addr):] // That colon is punctuation.
		}
		return "[address]"
	})
	if r.names == nil {
		return s
	}
	return r.names.ReplaceAllLiteralString(s, "[host]")
}

// report redacts each text that comes from the system or from the other host.
// Firmware is spared: some makers number it just as IPv4 is written.
func (r redactor) report(report *PairReport) {
	for _, host := range []*Host{&report.Dialler, &report.Listener} {
		host.Kernel = r.kernel(host.Kernel)
		for i := range host.Devices {
			d := &host.Devices[i]
			d.Name, d.Error = r.text(d.Name), r.text(d.Error)
			for j := range d.Ports {
				d.Ports[j].LID, d.Ports[j].GIDs, d.Ports[j].Addrs = 0, []GID{}, nil
			}
		}
	}
	for i := range report.Trials {
		r.trial(&report.Trials[i])
	}
	for i := range report.Findings {
		report.Findings[i].What = r.text(report.Findings[i].What)
	}
}

func (r redactor) trial(t *Trial) {
	t.From.Device, t.To.Device = r.text(t.From.Device), r.text(t.To.Device)
	if t.Failure != nil {
		t.Failure.Error = r.text(t.Failure.Error)
	}
}

// kernel redacts what follows the version in a kernel's release, where whoever
// built it may have put a host's name.
func (r redactor) kernel(release string) string {
	version, suffix, found := strings.Cut(release, "-")
	if !found || r.names == nil {
		return release
	}
	return version + "-" + r.names.ReplaceAllLiteralString(suffix, "[host]")
}
