package doctor

import (
	"fmt"
	"slices"

	"github.com/asyncmsgr/asyncmsgr/msgr/rdma"
	"github.com/asyncmsgr/asyncmsgr/msgr/rdma/internal/ibverbs"
)

// leastReadSize is a size below which no stack with default settings uses READ.
const leastReadSize = 32 << 10

// explain says what is wrong between two hosts, problems first, given the trials
// and what each host found in itself.
func explain(trials []Trial, dialler, listener []Finding) []Finding {
	f := findings{}
	for _, own := range dialler {
		f.add(own.Severity, own.Cure, "At the dialler: %s", own.What)
	}
	for _, own := range listener {
		f.add(own.Severity, own.Cure, "At the listener: %s", own.What)
	}
	onCards := slices.DeleteFunc(slices.Clone(trials), func(t Trial) bool { return t.Provider != rdma.Verbs })
	if len(onCards) == 0 && !slices.ContainsFunc(f, Finding.isProblem) {
		f.add(Problem, "Give each host an active port on the same kind of fabric, with an address of its own in the same version of IP.",
			"No port of the dialler can be paired with one of the listener.")
	}
	for _, t := range trials {
		switch {
		case t.Failure == nil:
			f.checkPassed(t)
		case t.Provider == rdma.SHM:
			f.add(Advice, "Both ends must be one user, and share their network and process namespaces.", "Shared memory carries no data: %s.", t.Failure.Error)
		default:
			f.checkFailed(t, onCards)
		}
	}
	return f.sorted()
}

// name describes the trial's route.
func (t Trial) name() string {
	if t.Provider == rdma.SHM {
		return "shared memory"
	}
	family := "IPv4"
	if t.IPv6 {
		family = "IPv6"
	}
	return fmt.Sprintf("%s port %d to %s port %d, %s", t.From.Device, t.From.Port, t.To.Device, t.To.Port, family)
}

func (t Trial) sameRoute(other Trial) bool {
	return t.From == other.From && t.To == other.To && t.IPv6 == other.IPv6 && t.Routed == other.Routed
}

func (f *findings) checkPassed(t Trial) {
	if t.From.MTU != t.To.MTU {
		f.add(Advice, "Give both network interfaces the same MTU.",
			"%s: the ports' MTUs differ, %d and %d. The smaller is used.", t.name(), t.From.MTU, t.To.MTU)
	}
}

func (f *findings) checkFailed(t Trial, all []Trial) {
	failure := t.Failure
	switch {
	case failure.Damaged:
		f.add(Problem, "Keep data off this route. Update the firmware and the driver, run the doctor again, and send its report to the project.",
			"%s, %s set-up: data is damaged in transit (step %s).", t.name(), t.Setup, failure.Step)
	case failure.Step == stepReach:
		f.checkUnreachable(t, all)
	case failure.Step == stepListen || failure.Step == stepConnect:
		f.checkNoConn(t, all)
	case failure.Step == stepSend || failure.Step == stepReceive:
		f.checkSize(t)
	case failure.Step == stepLoad:
		f.add(Problem, "Single messages pass, so look for packets dropped under load: the switches' and cards' counters, and their PFC and ECN settings.",
			"%s, %s set-up: the conn fails under load: %s.", t.name(), t.Setup, failure.Error)
	case failure.Step == stepConns:
		f.add(Problem, "Check the limits on locked memory and open files at both ends, and the card's on queue pairs (ibv_devinfo -v).",
			"%s, %s set-up: one conn works, but %d at once do not: %s.", t.name(), t.Setup, manyConns, failure.Error)
	default:
		f.add(Problem, "Check dmesg at both ends, and send this report to the project.",
			"%s, %s set-up: a conn cannot be cut and opened again: %s.", t.name(), t.Setup, failure.Error)
	}
}

func (f *findings) checkUnreachable(t Trial, all []Trial) {
	// Ports on different subnets were paired by guess, and may not be meant to meet.
	severity := Problem
	if t.Routed && slices.ContainsFunc(all, func(other Trial) bool { return other.Failure == nil }) {
		severity = Advice
	}
	f.add(severity, "Check the cables and routes between the ports (ping -I), and that firewalls let in TCP on the port after the one that the doctor listens on.",
		"%s: not even TCP passes between the ports' addresses, so RDMA was not tried: %s.", t.name(), t.Failure.Error)
}

func (f *findings) checkNoConn(t Trial, all []Trial) {
	otherSetupConnects := slices.ContainsFunc(all, func(other Trial) bool { return t.sameRoute(other) && other.Figures.Connect > 0 })
	silent := t.Failure.Silent && t.Failure.Step == stepConnect
	switch {
	case otherSetupConnects && t.Setup == rdma.SetupCM:
		f.add(Advice, "Load the rdma_ucm module at both ends, or keep to the TCP set-up, which connects.",
			"%s: rdma_cm does not connect: %s.", t.name(), t.Failure.Error)
	case t.From.RoCEVersion != t.To.RoCEVersion:
		f.add(Problem, "Turn on RoCE v2 at both ends.",
			"%s: the dialler has RoCE v%d and the listener v%d, which do not reach each other.", t.name(), t.From.RoCEVersion, t.To.RoCEVersion)
	case otherSetupConnects || !silent:
		f.add(Problem, "Check dmesg and the memlock limit at both ends.", "%s, %s set-up: no conn opens: %s.", t.name(), t.Setup, t.Failure.Error)
	default:
		f.checkSilence(t)
	}
}

// checkSilence explains a route that carries TCP, and on which RDMA gets no answer.
func (f *findings) checkSilence(t Trial) {
	switch {
	case t.From.RoCEVersion == 2:
		f.add(Problem, "Let UDP port 4791 through, both ways, in the switches' access lists and any security group; for Soft-RoCE, in the hosts' firewalls too.",
			"%s: TCP passes between the ports' addresses and RoCE v2 gets no answer, so UDP port 4791 is most likely filtered.", t.name())
	case t.From.RoCEVersion == 1:
		f.add(Problem, "Turn on RoCE v2, or put both ports on one VLAN whose switches pass EtherType 0x8915.",
			"%s: TCP passes between the ports' addresses and RoCE v1, which crosses no router, gets no answer.", t.name())
	case t.From.Fabric == string(ibverbs.IWARP):
		f.add(Problem, "Run iwpmd at both ends or at neither, and let through the TCP ports that it maps to.",
			"%s: the hosts' own TCP passes between the ports' addresses, and iWARP's gets no answer.", t.name())
	default:
		f.add(Problem, "Check that both ports are under one subnet manager (sminfo), and in one partition.",
			"%s: InfiniBand gets no answer between the ports.", t.name())
	}
}

func (f *findings) checkSize(t Trial) {
	failure := t.Failure
	direction := "to the listener"
	if failure.Step == stepReceive {
		direction = "to the dialler"
	}
	what := fmt.Sprintf("%s, %s set-up: smaller messages pass, and one of %d bytes %s does not", t.name(), t.Setup, failure.Size, direction)

	// No message that is larger than the MTU makes a larger packet.
	mtu := max(t.From.MTU, t.To.MTU)
	firstOfItsPacketSize := failure.Size > 256 && failure.Size <= mtu+1
	switch {
	case firstOfItsPacketSize && t.From.MTU != t.To.MTU:
		f.add(Problem, "Give both network interfaces the same MTU.", "%s: the ports' MTUs differ, %d and %d.", what, t.From.MTU, t.To.MTU)
	case firstOfItsPacketSize && failure.Silent:
		f.add(Problem, fmt.Sprintf("Raise the MTU of each switch and router on the way to %d, or lower that of both network interfaces to theirs.", mtu+roceHeaders),
			"%s: the network's MTU is below the ports', which is %d.", what, mtu)
	case failure.Size >= leastReadSize:
		f.add(Problem, "It may be the first to go by RDMA READ. Check the memlock limit and dmesg at both ends; a negative Stack.BulkThreshold does without READ.",
			"%s: %s.", what, failure.Error)
	default:
		f.add(Problem, "Check dmesg at both ends, and send this report to the project.", "%s: %s.", what, failure.Error)
	}
}
