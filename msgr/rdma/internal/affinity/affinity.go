// Package affinity finds which processors take the interrupts of an RDMA
// device's completion vectors. Verbs does not say, so the answer is pieced
// together from sysfs and procfs. It is a hint: irqbalance may move an
// interrupt at any time, and some drivers request one only on first use.
package affinity

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
)

// A Vector is one of a device's completion vectors.
type Vector struct {
	Index int
	IRQ   int
	CPUs  CPUSet
}

// A Map is a device's affinity at one moment.
type Map struct {
	// Count is how many completion vectors the device has.
	Count int
	// Vectors are those whose interrupts were found, in order.
	Vectors []Vector
	// Local are the processors nearest to the device, if that is known.
	Local CPUSet
}

// Read returns the affinity of the named device, which has count completion
// vectors. Whatever cannot be read is left out.
func Read(device string, count int) Map { return read(os.DirFS("/"), device, count) }

// Find returns the first vector whose interrupt may be taken by cpu. It reports
// false if there is none, or the device exposes no affinity.
func (m Map) Find(cpu int) (vector int, found bool) {
	for _, v := range m.Vectors {
		if v.CPUs.Contains(cpu) {
			return v.Index, true
		}
	}
	return 0, false
}

// Choose returns the vector for the nth loop's completion queue: the one that
// interrupts the loop's processor if it is pinned and there is one, and
// otherwise the next in turn.
func (m Map) Choose(nth, cpu int, pinned bool) int {
	if pinned {
		if vector, found := m.Find(cpu); found {
			return vector
		}
	}
	return nth % max(m.Count, 1)
}

// completionNames match the names that drivers give to the interrupts of their
// completion vectors. The group is the number, where the name has one.
var completionNames = []*regexp.Regexp{
	regexp.MustCompile(`^mlx5_comp(\d+)(?:@|$)`),
	regexp.MustCompile(`^irdma-.*CEQ-(\d+)$`),
	regexp.MustCompile(`^CEQ()$`), // irdma on older kernels
	regexp.MustCompile(`^bnxt_re-nq-(\d+)(?:@|$)`),
}

func read(root fs.FS, device string, count int) Map {
	dir := path.Join("sys/class/infiniband", device, "device")
	m := Map{Count: count, Local: readCPUs(root, path.Join(dir, "local_cpulist"))}

	var found []Vector
	for _, irq := range listIRQs(root, path.Join(dir, "msi_irqs")) {
		irqDir := path.Join("proc/irq", strconv.Itoa(irq))
		number, ok := vectorNumber(root, irqDir)
		if !ok {
			continue
		}
		if number == unnumbered {
			number = len(found) // Such drivers request their interrupts in order.
		}
		cpus := readCPUs(root, path.Join(irqDir, "effective_affinity_list"))
		if cpus.IsZero() {
			cpus = readCPUs(root, path.Join(irqDir, "smp_affinity_list"))
		}
		found = append(found, Vector{Index: number, IRQ: irq, CPUs: cpus})
	}
	slices.SortStableFunc(found, func(a, b Vector) int { return a.Index - b.Index })

	// Some kernels count from 1. Others leave gaps, for vectors not yet in use,
	// so the names cannot simply be ranked; but the driver always uses vector 0.
	fromOne := len(found) > 0 && found[0].Index == 1
	for _, v := range found {
		if fromOne {
			v.Index--
		}
		if v.Index < count {
			m.Vectors = append(m.Vectors, v)
		}
	}
	return m
}

// listIRQs returns a device's interrupts in numerical order.
func listIRQs(root fs.FS, dir string) []int {
	entries, _ := fs.ReadDir(root, dir) // A software device has none.
	var irqs []int
	for _, entry := range entries {
		if irq, err := strconv.Atoi(entry.Name()); err == nil {
			irqs = append(irqs, irq)
		}
	}
	slices.Sort(irqs)
	return irqs
}

const unnumbered = -1

// vectorNumber reports whether an interrupt serves a completion vector, and the
// number in its name. Procfs shows the name as a subdirectory.
func vectorNumber(root fs.FS, irqDir string) (number int, ok bool) {
	entries, _ := fs.ReadDir(root, irqDir) // There is none until the interrupt is requested.
	for _, entry := range entries {
		for _, pattern := range completionNames {
			if match := pattern.FindStringSubmatch(entry.Name()); match != nil {
				if match[1] == "" {
					return unnumbered, true
				}
				number, err := strconv.Atoi(match[1])
				return number, err == nil
			}
		}
	}
	return 0, false
}

func readCPUs(root fs.FS, name string) CPUSet {
	text, _ := fs.ReadFile(root, name)
	set, _ := parseCPUs(string(text))
	return set
}
