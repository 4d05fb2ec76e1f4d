# B-Pref on Meta-World's sweep-into, which has the values of button-press.
preset: bpref-button-press
tasks: [metaworld-sweep-into]
