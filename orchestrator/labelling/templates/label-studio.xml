<View>
  <Text name="instructions" value="$instructions"/>
  <View style="display: grid; grid-template-columns: 1fr 1fr; gap: 1em">
    <Video name="left" value="$left_clip"/>
{% if not levels %}
    <Video name="right" value="$right_clip"/>
{% endif %}
  </View>
  <Choices name="choice" toName="instructions" choice="single" required="true" showInline="true">
{% for choice in (range(1, levels + 1) if levels else ["left", "right", "equal"]) %}
    <Choice value="{{ choice }}"/>
{% endfor %}
    <Choice value="cannot tell"/>
  </Choices>
</View>
