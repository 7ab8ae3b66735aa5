#Name: k
#Length: 12
GGACCAUCCAGG
((.[A..)).]a
SSHHHHHSSEEE
S1 1..2 "GG"
#Name: l
GAC
...
