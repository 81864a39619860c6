package doctor

import (
	"fmt"
	"slices"
	"strings"

	"github.com/asyncmsgr/asyncmsgr/internal/bytesize"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/ibverbs"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/verbs"
)

const (
	// leastMemlock is what the stack's defaults are made to work within.
	leastMemlock = 8 << 20
	// ampleMemlock lets a busy daemon send without copying.
	ampleMemlock = 1 << 30

	raiseMemlock = "Raise it with LimitMEMLOCK=infinity in the systemd unit, memlock in /etc/security/limits.conf, or --ulimit memlock=-1 for a container. " +
		"In a rootless container neither root nor CAP_IPC_LOCK lifts it: raise it for the user who starts the container."

	// roceHeaders is a margin that the headers of RoCE v2 fit in.
	roceHeaders = 104
)

type findings []Finding

func (f *findings) add(severity Severity, cure, format string, args ...any) {
	finding := Finding{severity, fmt.Sprintf(format, args...), cure}
	if !slices.Contains(*f, finding) {
		*f = append(*f, finding)
	}
}

// sorted puts problems first.
func (f findings) sorted() []Finding {
	slices.SortStableFunc(f, func(a, b Finding) int { return strings.Compare(string(b.Severity), string(a.Severity)) })
	return f
}

// diagnose says what is wrong in a report, problems first. Wanted is the device
// that was asked for, if any, and surveyErr is why none could be listed.
func diagnose(r Report, wanted string, surveyErr error) []Finding {
	f := findings{}
	switch {
	case surveyErr != nil:
		cause, cure, _ := strings.Cut(strings.TrimPrefix(surveyErr.Error(), verbs.ErrNoDevice.Error()+": "), "; ")
		f.add(Problem, sentence(cure)+"Without a card, conns can use shared memory within a host, and TCP between hosts.", "No RDMA device can be used: %s.", cause)
	case len(r.Devices) == 0:
		f.add(Problem, "Leave the name out, to list the devices.", "No RDMA device is named %q.", wanted)
	default:
		f.checkMemlock(r.Memlock)
	}

	// A port that is not in use is no fault of a host that has another.
	idle := Problem
	if slices.ContainsFunc(r.Transfers, func(t Transfer) bool { return t.Provider == rdma.Verbs && t.Error == "" }) {
		idle = Advice
	}
	for _, d := range r.Devices {
		if d.Error != "" {
			f.add(Problem, "Check the permissions of /dev/infiniband, that a container is given it, and dmesg.", "%s cannot be used: %s.", d.Name, d.Error)
		}
		for _, p := range d.Ports {
			f.checkPort(fmt.Sprintf("%s port %d", d.Name, p.Number), p, idle)
		}
	}
	for _, t := range r.Transfers {
		f.checkTransfer(t, r.Transfers)
	}
	return f.sorted()
}

// sentence makes one of a clause, with a space after it.
func sentence(clause string) string {
	if clause == "" {
		return ""
	}
	return strings.ToUpper(clause[:1]) + clause[1:] + ". "
}

func (f *findings) checkMemlock(limit *uint64) {
	switch {
	case limit == nil || *limit >= ampleMemlock:
	case *limit < leastMemlock:
		f.add(Problem, raiseMemlock, "The memlock limit is %s, and the default settings need %s.", bytesize.About(*limit), bytesize.About(leastMemlock))
	default:
		f.add(Advice, raiseMemlock, "The memlock limit is %s. That works, but bounds the number of conns, and what does not fit is copied.", bytesize.About(*limit))
	}
}

func (f *findings) checkPort(name string, p Port, idle Severity) {
	roce := p.Fabric == string(ibverbs.RoCE)
	switch {
	case p.Fabric == string(ibverbs.Unreliable):
		f.add(idle, "Use the TCP stack on this card, as on Amazon's EFA and Cisco's usNIC.", "%s has no reliable, connected queue pairs, which the stack needs.", name)
	case p.State == string(ibverbs.PortInitializing):
		f.add(idle, "Run a subnet manager on the fabric, such as opensm.", "%s has a link, but has not been made active.", name)
	case p.State != string(ibverbs.PortActive):
		f.add(idle, "Check its cable and switch port, and that its network interface is up (ip link).", "%s is down.", name)
	case !p.address().IsValid() && p.hasForeignAddress():
		f.add(idle, "Give this container an interface on the card, such as a macvlan or a virtual function, or use the host's network.",
			"%s has addresses only in another network namespace.", name)
	case !p.address().IsValid():
		f.add(idle, "Give its network interface an IP address (ip addr add).", "%s has no address that reaches beyond its link.", name)
	case roce && !slices.ContainsFunc(p.GIDs, func(g GID) bool { return g.RoCEVersion == 2 }):
		f.add(Advice, "Turn on RoCE v2, if the card has it.", "%s has only RoCE v1, which crosses no router and reaches no RoCE v2 peer.", name)
	case roce && p.MTU < p.MaxMTU:
		f.add(Advice, fmt.Sprintf("Set the MTU of its network interface, and of the switches, to %d or more.", p.MaxMTU+roceHeaders),
			"%s sends packets of %d bytes, and could send %d.", name, p.MTU, p.MaxMTU)
	}
}

func (f *findings) checkTransfer(t Transfer, all []Transfer) {
	works := func(setup rdma.Setup) bool {
		return slices.ContainsFunc(all, func(other Transfer) bool {
			return other.Device == t.Device && other.Port == t.Port && other.Setup == setup && other.Error == ""
		})
	}
	switch {
	case t.Error == "":
	case t.Provider == rdma.SHM:
		f.add(Advice, "It needs memfd_create and Unix sockets: check the seccomp profile.", "Shared memory carries no data: %s.", t.Error)
	case t.Setup == rdma.SetupCM && works(rdma.SetupTCP):
		f.add(Advice, "Load the rdma_ucm module, or keep to the TCP set-up, which works.", "%s port %d cannot use rdma_cm: %s.", t.Device, t.Port, t.Error)
	default:
		f.add(Problem, "This transfer never leaves the host: check dmesg and the memlock limit.",
			"%s port %d carries no data with the %s set-up: %s.", t.Device, t.Port, t.Setup, t.Error)
	}
}
