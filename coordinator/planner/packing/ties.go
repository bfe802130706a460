package packing

import "slices"

// near counts a tie's others around a bin.
func (s *search) near(tie *Tie, bin int) (n int) {
	for b := range tie.In[bin].Bins.all() {
		n += (s.content[b] & tie.Others).len()
	}
	return n
}

// crowded reports whether an item that has just been put breaks a tie's Most.
func (s *search) crowded(i int) bool {
	s.effort -= Effort(len(s.tiesOf[i]))
	return slices.ContainsFunc(s.tiesOf[i], func(tie *Tie) bool {
		bin := s.where[tie.Item]
		return bin != Out && s.near(tie, bin) > tie.In[bin].Most
	})
}

// lonely reports whether a tie's item, in a bin, can no longer get its Least.
func (s *search) lonely(tie *Tie, bin int, p position) bool {
	in := tie.In[bin]
	if in.Least == 0 || tie.MayBeFirst && tie.Others&^p.left == 0 {
		return false
	}
	return s.nearAtBest(tie, bin, p) < in.Least
}

func (s *search) nearAtBest(tie *Tie, bin int, p position) int {
	var coming Set
	for b := range (tie.In[bin].Bins & p.open).all() {
		coming |= s.takes[b] & p.left & tie.Others
	}
	return s.near(tie, bin) + coming.len()
}

// ahead reports whether a tie's item, in a bin, is sure to exceed a Lead.
func (s *search) ahead(tie *Tie, bin int, p position) bool {
	near := s.near(tie, bin)
	for other, lead := range tie.In[bin].Lead {
		if near > lead && near-s.nearAtBest(tie, other, p) > lead {
			return true
		}
	}
	return false
}

// doomed reports whether a tie can no longer hold with its item in a bin, whatever comes.
func (s *search) doomed(tie *Tie, bin int, p position) bool {
	s.effort -= 4
	return s.lonely(tie, bin, p) || s.ahead(tie, bin, p)
}

// findCliques returns sets of items of which no two can share a bin.
func (s *search) findCliques() (cliques []Set) {
	apart := make([]Set, len(s.Items))
	for _, tie := range s.Ties {
		always := true
		for b := range s.Items[tie.Item].Bins.all() {
			always = always && tie.In[b].Most <= 0 && tie.In[b].Bins.has(b)
		}
		for other := range tie.Others.all() {
			if always {
				apart[tie.Item], apart[other] = apart[tie.Item]|Only(other), apart[other]|Only(tie.Item)
			}
		}
	}
	for i := range s.Items {
		clique := Only(i)
		for j := range apart[i].all() {
			if clique&^apart[j] == 0 {
				clique |= Only(j)
			}
		}
		if clique.len() > 2 && !slices.Contains(cliques, clique) {
			cliques = append(cliques, clique)
		}
	}
	return cliques
}
